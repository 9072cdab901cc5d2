export const urlOf = (path) => new URL(path, document.baseURI).href;

/** `body` is JSON text. Throws the server's own message. */
export async function call(path, { key, body, signal }) {
  const headers = { ...(key && { Authorization: `Bearer ${key}` }), ...(body && { "Content-Type": "application/json" }) };
  let reply;
  try {
    reply = await fetch(urlOf(path), { method: body ? "POST" : "GET", headers, body, signal });
  } catch (error) {
    throw signal?.aborted ? error : new Error("The server cannot be reached.");
  }
  if (reply.ok) return reply;
  if (reply.status === 401) throw new Error("This server needs its API key; enter it above.");
  const content = await reply.json().catch(() => ({}));
  throw new Error(content.error?.message ?? `The server answered ${reply.status}.`);
}

export async function* events(reply) {
  const reader = reply.body.pipeThrough(new TextDecoderStream()).getReader();
  let unread = "";
  for (;;) {
    const { value, done } = await reader.read();
    if (done) throw new Error("The connection ended before the answer did.");
    const frames = (unread + value).split("\n\n");
    unread = frames.pop();
    for (const frame of frames) {
      if (frame === "data: [DONE]") return;
      const event = JSON.parse(frame.slice("data: ".length));
      if (event.error) throw new Error(event.error.message);
      yield event;
    }
  }
}

/** The schema goes in as typed, since parsing it here would round large numbers and move keys that are digits. */
export function bodyText(fields, schema) {
  const text = JSON.stringify(fields);
  if (!schema) return text;
  const format = `{"type": "json_schema", "json_schema": {"name": "answer", "schema": ${schema}}}`;
  return `${text.slice(0, -1)}${text === "{}" ? "" : ", "}"response_format": ${format}}`;
}
