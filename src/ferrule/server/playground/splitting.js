/** Pasted text as texts: one for each line, for each "paragraph", or for "all" of it. */
export function split(text, unit) {
  const separator = { "": "\n", paragraph: /\n\s*\n/, all: undefined }[unit ?? ""];
  return text.toWellFormed().split(separator).map((piece) => piece.trim()).filter(Boolean);
}
