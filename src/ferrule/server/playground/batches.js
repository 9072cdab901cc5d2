/** Sends rows to /v1/extract a few at a time, so that the table fills as it goes, and a lost server costs little. */
import { Away, Busy, callForJson } from "./api.js";
import { pause, untilBack } from "./connection.js";
import { withTyped } from "./json.js";

const BATCH = 8;
const AT_ONCE = 2; // so that the engine has work while one reply is on its way
const LONGEST_TEXT = 100_000; // of the route

/** Gives each row its `record`. `onReply` hears of each batch, and `onWait` of why the server is waited for. */
export async function extractRows(rows, { fields, schema }, { signal, onReply, onWait }) {
  const failed = new AbortController();
  const either = AbortSignal.any([signal, failed.signal]);
  const stopped = new Promise((resolve) => either.addEventListener("abort", resolve));
  const unsent = [...rows];
  let senders = AT_ONCE;

  /** Gives null if the batch is left to another sender, whose requests may be what fills the queue. */
  async function ask(batch) {
    // The route fails a text that is too long by itself, but would refuse the whole batch for a huge one.
    const texts = batch.map(({ text }) => (text.length > LONGEST_TEXT ? [...text].slice(0, LONGEST_TEXT + 1).join("") : text));
    const body = schema ? withTyped({ ...fields, texts }, "schema", schema) : JSON.stringify({ ...fields, texts });
    for (;;) {
      try {
        return await callForJson("v1/extract", { body, signal: either });
      } catch (error) {
        if (either.aborted || !(error instanceof Away || error instanceof Busy)) throw error;
        if (error instanceof Busy && senders > 1) return null;
        onWait(error);
        await Promise.race([error instanceof Away ? untilBack() : pause(), stopped]);
      }
    }
  }

  async function takeTurns() {
    while (unsent.length) {
      const batch = unsent.splice(0, BATCH);
      const reply = await ask(batch);
      if (!reply) {
        unsent.unshift(...batch);
        break;
      }
      reply.records.forEach(({ index, ...record }) => Object.assign(batch[index], { record, isWaiting: false }));
      onReply(reply);
    }
    senders--;
  }

  try {
    await Promise.all(Array.from({ length: AT_ONCE }, takeTurns));
  } finally {
    failed.abort();
  }
}
