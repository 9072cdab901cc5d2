/** A whole number past 2^53, such as an id, keeps its digits in browsers that have `JSON.rawJSON`. */
export const parseExact = (text) =>
  JSON.parse(text, (key, value, context) =>
    Number.isInteger(value) && !Number.isSafeInteger(value) && JSON.rawJSON ? JSON.rawJSON(context.source) : value,
  );

export const isRecord = (value) => value !== null && typeof value === "object" && !Array.isArray(value) && !JSON.isRawJSON?.(value);

/** Adds JSON text as it was typed, since parsing a schema here would round large numbers and move keys that are digits. */
export function withTyped(fields, name, typed) {
  const text = JSON.stringify(fields);
  return `${text.slice(0, -1)}${text === "{}" ? "" : ", "}"${name}": ${typed}}`;
}

export function typedSchema(box) {
  const text = box.value.trim();
  try {
    if (text) JSON.parse(text);
  } catch (error) {
    throw new Error(`The schema is not JSON: ${error.message}`);
  }
  return text;
}
