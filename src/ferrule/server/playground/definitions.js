/** Between a JSON Schema and the fields of the form. Keywords that the form does not know are kept as they are. */
import { isRecord } from "./json.js";

export const KINDS = {
  quote: "Words of the text",
  label: "A label from a list",
  date: "A date",
  amount: "An amount",
  boolean: "Yes or no",
  integer: "A whole number",
  number: "A number",
  text: "Free text",
  item: "Several fields",
};
const KEYWORDS = {
  quote: { type: "string", "x-quote": true },
  date: { type: "string", format: "date", "x-parse": "date" },
  amount: { type: "number", "x-parse": "amount" },
  boolean: { type: "boolean" },
  integer: { type: "integer" },
  number: { type: "number" },
  text: { type: "string" },
};
const COMBINING = ["$ref", "anyOf", "oneOf", "allOf", "const", "prefixItems"];

export const newField = () => ({ name: "", kind: "quote", description: "", labels: [], members: [], mayBeEmpty: true, isList: false, isRequired: true });

const without = (object, ...keys) => Object.fromEntries(Object.entries(object).filter(([key]) => !keys.includes(key)));

/** `null` for a schema that is no record of fields. */
export function recordOf(schema) {
  if (!isRecord(schema) || schema.type !== "object" || !isRecord(schema.properties)) return null;
  const required = Array.isArray(schema.required) ? schema.required : [];
  const members = Object.entries(schema.properties).map(([name, each]) => ({ ...newField(), ...fieldOf(each), name, isRequired: required.includes(name) }));
  return { members, rest: without(schema, "type", "properties", "required") };
}

function fieldOf(schema) {
  const custom = { kind: "custom", schema };
  if (!isRecord(schema)) return custom;
  const isList = schema.type === "array";
  const value = valueOf(isList ? schema.items : without(schema, "description"));
  const listRest = isList ? without(schema, "type", "items", "description") : undefined;
  return value && !(isList && value.mayBeEmpty) ? { ...value, isList, listRest, description: schema.description ?? "" } : custom;
}

function valueOf(schema) {
  if (!isRecord(schema) || COMBINING.some((key) => key in schema)) return null;
  const types = [schema.type ?? []].flat();
  const [type, ...others] = types.filter((each) => each !== "null");
  if (Array.isArray(schema.enum)) {
    const labels = schema.enum.filter((each) => each !== null);
    const arePlain = labels.every((each) => typeof each === "string" && /^\S(.*\S)?$/.test(each));
    return arePlain ? { kind: "label", labels, mayBeEmpty: labels.length < schema.enum.length, rest: without(schema, "enum", "type") } : null;
  }
  if (type === "object") return recordOf(schema) && { kind: "item", mayBeEmpty: false, ...recordOf(schema) };
  const kind = Object.keys(KEYWORDS).find((kind) => Object.entries(KEYWORDS[kind]).every(([key, value]) => (key === "type" ? type : schema[key]) === value));
  return kind && !others.length ? { kind, mayBeEmpty: types.includes("null"), rest: without(schema, ...Object.keys(KEYWORDS[kind])) } : null;
}

/** Throws what the form still lacks. */
export function schemaOf({ members, rest = { additionalProperties: false } }) {
  const names = members.map(({ name }) => name.trim());
  if (names.includes("")) throw new Error("Give each field a name.");
  const repeated = names.find((name, index) => names.indexOf(name) < index);
  if (repeated) throw new Error(`Two fields are called ${repeated}.`);
  const properties = Object.fromEntries(members.map((field, index) => [names[index], propertyOf(field)]));
  return { type: "object", properties, required: names.filter((_, index) => members[index].isRequired), ...rest };
}

function propertyOf(field) {
  if (field.kind === "custom") return field.schema;
  const described = field.description ? { description: field.description } : {};
  if (!field.isList) return { ...valueSchema(field, field.mayBeEmpty), ...described };
  const listRest = field.listRest ?? (field.kind === "label" ? { uniqueItems: true } : {});
  return { type: "array", items: valueSchema(field, false), ...listRest, ...described };
}

function valueSchema(field, mayBeEmpty) {
  const { name, kind, labels, members, rest } = field;
  if (kind === "item" && !members.length) throw new Error(`Give ${name} fields of its own.`);
  if (kind === "item") return schemaOf(field);
  if (kind === "label" && !labels.length) throw new Error(`Give ${name} its labels, one on each line.`);
  if (kind === "label") return { enum: [...new Set(labels), ...(mayBeEmpty ? [null] : [])], ...rest };
  return { ...KEYWORDS[kind], ...(mayBeEmpty && { type: [KEYWORDS[kind].type, "null"] }), ...rest };
}
