import { isRecord } from "./json.js";

export const NARROW = 46; // characters in a line of a project's schema

const record = (properties, width) =>
  schemaText({ type: "object", properties, required: Object.keys(properties), additionalProperties: false }, width);
const narrowRecord = (properties) => record(properties, NARROW);

export const PROMPTS = {
  "Hotel booking": {
    prompt:
      "Extract the booking as JSON.\n\nGood morning, my name is Amira Okafor. I need a double room with breakfast " +
      "for 3 nights at the Blue Heron in Bergen, please.",
    schema: record({
      guest_name: { type: "string", maxLength: 40 },
      hotel: { type: "string", maxLength: 30 },
      city: { type: "string", maxLength: 30 },
      nights: { type: "integer", minimum: 1 },
      room: { enum: ["single room", "double room", "family suite"] },
    }),
  },
  "Ticket, with quotes": {
    prompt: "Extract the ticket as JSON.\n\nThis is Boris Grant. I was charged twice for my kettle last week.",
    schema: record({
      customer_name: { type: "string", "x-quote": true },
      order_number: { type: ["string", "null"], pattern: "^ORD-[0-9]{5}$", "x-quote": true },
      team: { enum: ["billing", "shipping", "repairs"] },
    }),
  },
  "A list": {
    prompt: "List three things that a lighthouse keeper needs, as JSON.",
    schema: schemaText({ type: "array", items: { type: "string", maxLength: 30 }, minItems: 3, maxItems: 3, uniqueItems: true }),
  },
  "Free text": { prompt: "Describe a lighthouse in one sentence." },
};

export const EXTRACTIONS = {
  "Support tickets": {
    texts: [
      "This is Ada Lowe. I was charged twice for order ORD-48213, please refund one.",
      "My name is Boris Grant, and my kettle stopped working after a week.",
      "Carmen Reyes here. When will the desk lamp from ORD-77120 ship?",
      "The courier left my printer at the wrong house. Thanks, Keiko Eriksen",
      "Hello, it's Farid Haddad. The blender in ORD-30555 makes a burning smell.",
      "Please put our company's name on the invoice for ORD-28907. Regards, Zoë Schmidt",
      "I ordered a toaster for my mother, Ann, and it has not come. Daniel Hughes",
      "Quinn Garcia again: the refund for my hair dryer is still missing.",
    ],
    schema: narrowRecord({
      customer: { type: "string", "x-quote": true, description: "The writer's name" },
      product: { type: ["string", "null"], "x-quote": true, description: "What was bought" },
      order: { type: ["string", "null"], "x-quote": true, pattern: "^ORD-[0-9]{5}$" },
      team: { enum: ["billing", "delivery", "repair"] },
    }),
  },
  "Dates and amounts": {
    texts: [
      "Harbour Books, 13/01/2024. Two atlases. Total: $84.50",
      "Invoice from Nordlicht GmbH of 3 March 2024, for 1.250,00 € in all.",
      "Paid £12 at the Blue Heron on June 21st, 2023.",
    ],
    schema: narrowRecord({
      seller: { type: "string", "x-quote": true, description: "The shop or company" },
      date: { type: "string", format: "date", "x-parse": "date" },
      total: { type: "number", "x-parse": "amount" },
    }),
  },
};

/** A line for each property, and for each of its keywords too where that line would be longer than `width`. */
export function schemaText(schema, width = Infinity) {
  const line = (value) => JSON.stringify(value, null, 1).replace(/([[{])\n\s*|\n\s*([\]}])/g, "$1$2").replace(/\n\s*/g, " ");
  const block = (object, indent) => {
    const members = Object.entries(object).map(([key, value]) => {
      const start = `${indent}  ${JSON.stringify(key)}: `;
      const isSpread = isRecord(value) && (key === "properties" || start.length + line(value).length > width);
      return start + (isSpread ? block(value, `${indent}  `) : line(value));
    });
    return `{\n${members.join(",\n")}\n${indent}}`;
  };
  return block(schema, "");
}
