/** A record's fields as the table and the editor show them. A record that is no object has the one column `WHOLE`. */
import { isRecord, member } from "./json.js";

export const WHOLE = { name: "record", labels: [], isWhole: true };

export function columnsOf(fields, rows) {
  const records = rows.filter(({ record }) => record?.status === "ok").map(({ record }) => record.data);
  if (!fields.length || !records.every(isRecord)) return [WHOLE];
  const known = new Set(fields.map(({ name }) => name));
  const others = [...new Set(records.flatMap(Object.keys))].filter((name) => !known.has(name));
  return [...fields, ...others.map((name) => ({ name, labels: [] }))];
}

export const valueIn = (record, column) => (column.isWhole ? record?.data : member(record?.data, column.name));

export function spansIn(record, column) {
  if (column.isWhole) return Object.values(record?.fields ?? {}).flatMap(({ spans }) => spans);
  return member(record?.fields, column.name)?.spans ?? [];
}

export const confidenceIn = (record, column) => (column.isWhole ? record : member(record?.fields, column.name))?.confidence;

/** In the form that the server reads back from a table's cell. Nothing stands for null and for an empty list. */
export function cellText(value) {
  const isPlainItem = (item) => typeof item === "string" && item && item === item.trim() && !/[;\n]/.test(item);
  if (value === null || value === undefined) return "";
  if (Array.isArray(value) && value.every(isPlainItem)) return value.join("; ");
  return typeof value === "string" ? value : JSON.stringify(value);
}
