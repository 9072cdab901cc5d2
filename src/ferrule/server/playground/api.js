import { element } from "./dom.js";
import { parseExact, withTyped } from "./json.js";

const WRONG_KEY = "That API key is wrong; this server does not know it.";

export const urlOf = (path) => new URL(path, document.baseURI).href;
export const key = () => element("key").value.trim();

/** The server is gone or stopping, so the same request may succeed later. */
export class Away extends Error {}

export class WrongKey extends Error {}

export const isHealthy = () => fetch(urlOf("health")).then(({ ok }) => ok, () => false);

/** `body` is JSON text, or a file. Throws the server's own message. */
export async function call(path, { body, signal, method = body ? "POST" : "GET" } = {}) {
  if (/[^\0-\xff]/.test(key())) throw new WrongKey(WRONG_KEY); // no header can hold it
  const type = typeof body === "string" ? "application/json" : "application/octet-stream";
  const headers = { ...(key() && { Authorization: `Bearer ${key()}` }), ...(body && { "Content-Type": type }) };
  const reply = await overNetwork(fetch(urlOf(path), { method, headers, body, signal }));
  if (reply.ok) return reply;
  if (reply.status === 401) throw new WrongKey(headers.Authorization ? WRONG_KEY : "This server needs its API key; enter it above.");
  const content = await reply.json().catch(() => ({}));
  const message = content.error?.message ?? `The server answered ${reply.status}.`;
  throw reply.status === 503 && (await isHealthy()) ? new Error(message) : failure(message, reply.status);
}

export const callForJson = async (path, options) => parseExact(await overNetwork((await call(path, options)).text()));

export async function* events(reply) {
  const reader = reply.body.pipeThrough(new TextDecoderStream()).getReader();
  let unread = "";
  for (;;) {
    const { value, done } = await overNetwork(reader.read());
    if (done) throw new Away("The connection to the server was lost.");
    const frames = (unread + value).split("\n\n");
    unread = frames.pop();
    for (const frame of frames) {
      if (frame === "data: [DONE]") return;
      const event = JSON.parse(frame.slice("data: ".length));
      if (event.error) throw failure(event.error.message, event.error.code);
      yield event;
    }
  }
}

export function bodyText(fields, schema) {
  const format = `{"type": "json_schema", "json_schema": {"name": "answer", "schema": ${schema}}}`;
  return schema ? withTyped(fields, "response_format", format) : JSON.stringify(fields);
}

/** A proxy answers 502 for a server that is gone. */
const failure = (message, status) => (status === 502 || status === 503 ? new Away(message) : Object.assign(new Error(message), { status }));

/** Each browser has its own words for a broken connection, and none helps. */
async function overNetwork(promise) {
  try {
    return await promise;
  } catch (error) {
    throw error.name === "AbortError" ? error : new Away("The server cannot be reached.");
  }
}
