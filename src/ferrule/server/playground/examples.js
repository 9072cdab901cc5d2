const record = (properties) => ({ type: "object", properties, required: Object.keys(properties) });

export const EXAMPLES = {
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
    schema: { type: "array", items: { type: "string", maxLength: 30 }, minItems: 3, maxItems: 3, uniqueItems: true },
  },
  "Free text": { prompt: "Describe a lighthouse in one sentence." },
};

/** One line for each property, which reads better than a line for each keyword. */
export function schemaText(schema) {
  if (!schema) return "";
  const line = (value) => JSON.stringify(value, null, 1).replace(/([[{])\n\s*|\n\s*([\]}])/g, "$1$2").replace(/\n\s*/g, " ");
  const block = (object, indent) => {
    const members = Object.entries(object).map(
      ([key, value]) => `${indent}  "${key}": ${key === "properties" ? block(value, `${indent}  `) : line(value)}`,
    );
    return `{\n${members.join(",\n")}\n${indent}}`;
  };
  return block(schema, "");
}
