/** The view that sends one prompt, and shows its answer token by token. */
import { AnswerView } from "./answer.js";
import { Away, bodyText, call, callForJson, events, key, WrongKey } from "./api.js";
import { connection, untilBack } from "./connection.js";
import { afterTyping, element, handOver, say } from "./dom.js";
import { Drafts } from "./drafts.js";
import { PROMPTS } from "./examples.js";
import { typedSchema } from "./json.js";
import { asCurl, asPython } from "./snippets.js";
import { keep, recall } from "./storage.js";

const CHOSE_ANOTHER = new DOMException("Another example was chosen.", "AbortError");
const OPTIONS = { temperature: "value", "max-tokens": "value", probabilities: "checked" };

const answer = new AnswerView(element("answer"), element("token"));
let running = null;
let checking = null;
let keyError = null;

function request() {
  const fields = {
    model: element("model").value,
    messages: [{ role: "user", content: element("prompt").value }],
    temperature: element("temperature").valueAsNumber,
    max_tokens: element("max-tokens").valueAsNumber,
  };
  return { fields, schema: typedSchema(element("schema")), hasKey: Boolean(key()) };
}

async function checkSchema() {
  checking?.abort();
  const { signal } = (checking = new AbortController());
  const box = element("schema");
  try {
    box.removeAttribute("aria-invalid");
    const schema = typedSchema(box);
    say("verdict", schema && "Checking…", "quiet");
    if (schema) say("verdict", ...verdictOf(await callForJson("v1/constraints/check", { body: bodyText({}, schema), signal })));
  } catch (error) {
    if (signal.aborted) return;
    say("verdict", error.message, "bad");
    if (error instanceof Away) untilBack();
    else box.setAttribute("aria-invalid", "true");
  }
}

function verdictOf(verdict) {
  const warnings = verdict.warnings.map(({ pointer, message }) => `At ${pointer}: ${message}`);
  if (!verdict.accepted) throw new Error([verdict.reason, ...warnings].join("\n"));
  const shortest = verdict.shortest_tokens ? ` The shortest answer has ${verdict.shortest_tokens} tokens.` : "";
  const notes = shortest + verdict.narrowed.map(({ keyword, pointer, loss }) => `\nNarrowed ${keyword} at ${pointer}: ${loss}`).join("");
  if (!warnings.length) return [`Accepted.${notes}`, "good"];
  return [`Warning: this may not do what you mean.\n${warnings.join("\n")}\n${notes.trim()}`, "bad"];
}

function clear() {
  answer.clear();
  for (const id of ["speed", "outcome", "copied"]) element(id).textContent = "";
  element("snippet").hidden = true;
}

function outcomeOf(choice, isConstrained) {
  if (choice.closed_early) {
    const places = choice.filled.map((pointer) => pointer || "the whole answer").join(", ");
    return [`Tokens ran out. The answer is valid, but this was cut or made up: ${places || "its end"}.`, "bad"];
  }
  if (choice.finish_reason === "length") return ["Tokens ran out.", "bad"];
  if (choice.finish_reason === "abort") throw new Away("The server stopped the answer.");
  return [isConstrained ? "Done, and checked against the schema." : "Done.", "good"];
}

async function stream(signal) {
  const { fields, schema } = request();
  const extras = { stream: true, return_token_details: true, logprobs: element("probabilities").checked };
  const body = bodyText({ ...fields, ...extras }, schema);
  const began = performance.now();
  let [count, firstAfter] = [0, null];
  for await (const { choices } of events(await call("v1/chat/completions", { body, signal }))) {
    const [choice] = choices;
    choice.token_details.forEach((token, index) => answer.add(token, choice.logprobs?.content[index]?.logprob));
    count += choice.token_details.length;
    const elapsed = performance.now() - began;
    if (count) {
      firstAfter ??= Math.round(elapsed);
      const rate = Math.round((1000 * count) / elapsed);
      element("speed").textContent = `${count} tokens, ${rate} a second, the first after ${firstAfter} ms`;
    }
    if (choice.finish_reason) say("outcome", ...outcomeOf(choice, Boolean(schema)));
  }
}

async function run(event) {
  event.preventDefault();
  if (running) return;
  const { signal } = (running = new AbortController());
  handOver("run", "stop");
  clear();
  say("outcome", "Running…", "quiet");
  try {
    await stream(signal);
  } catch (error) {
    if (error instanceof WrongKey) keyError = error.message;
    if (signal.reason === CHOSE_ANOTHER) clear();
    else if (error instanceof Away && !signal.aborted) awaitServer(error);
    else say("outcome", signal.aborted ? "Stopped. The answer is not whole." : error.message, "bad");
  } finally {
    running = null;
    handOver("stop", "run");
  }
}

async function awaitServer(error) {
  const hasBegun = element("answer").hasChildNodes();
  const message = hasBegun ? "The server stopped, so this answer is not whole." : `${error.message} There is no answer.`;
  say("outcome", message, "bad");
  await untilBack();
  if (element("outcome").textContent === message) say("outcome", `${message} The server is back; run it again.`, "bad");
}

async function copy(write) {
  const box = element("snippet");
  try {
    box.value = write(request());
  } catch (error) {
    return say("copied", error.message, "bad");
  }
  box.hidden = false;
  try {
    await navigator.clipboard.writeText(box.value);
    say("copied", "Copied.", "good");
  } catch {
    // Browsers offer the clipboard only to localhost and HTTPS.
    box.focus();
    box.select();
    say("copied", "Press Ctrl+C to copy it.");
  }
}

new Drafts(element("example"), { prompt: element("prompt"), schema: element("schema") }, PROMPTS, () => {
  running?.abort(CHOSE_ANOTHER);
  clear();
  checkSchema();
});
for (const [id, property] of Object.entries(OPTIONS)) {
  element(id)[property] = recall(id, element(id)[property]);
  element(id).addEventListener("input", () => keep(id, element(id)[property]));
}
connection.addEventListener("connected", () => element("outcome").textContent === keyError && say("outcome", ""));
element("schema").addEventListener("input", afterTyping(checkSchema));
element("request").addEventListener("submit", run);
element("stop").addEventListener("click", () => running?.abort());
element("copy-curl").addEventListener("click", () => copy(asCurl));
element("copy-python").addEventListener("click", () => copy(asPython));

export const generation = {
  takes: (model) => !model.tuned, // a tuned model takes no other schema
  refresh: checkSchema,
  start: () => element("request").requestSubmit(),
  stop: () => running?.abort(),
};
