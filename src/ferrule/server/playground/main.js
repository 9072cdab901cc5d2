import { AnswerView } from "./answer.js";
import { bodyText, call, events } from "./api.js";
import { EXAMPLES, schemaText } from "./examples.js";
import { asCurl, asPython } from "./snippets.js";

const TYPING_PAUSE = 300;

const element = (id) => document.getElementById(id);
const answer = new AnswerView(element("answer"), element("token"));
const key = () => element("key").value.trim();
let running = null;
let checking = null;

function say(id, text, mood = "") {
  element(id).textContent = text;
  element(id).className = mood;
}

function afterTyping(action) {
  let timer;
  return () => {
    clearTimeout(timer);
    timer = setTimeout(action, TYPING_PAUSE);
  };
}

function schema() {
  const text = element("schema").value.trim();
  try {
    if (text) JSON.parse(text);
  } catch (error) {
    throw new Error(`The schema is not JSON: ${error.message}`);
  }
  return text;
}

function request() {
  const fields = {
    model: element("model").value,
    messages: [{ role: "user", content: element("prompt").value }],
    temperature: element("temperature").valueAsNumber,
    max_tokens: element("max-tokens").valueAsNumber,
  };
  return { fields, schema: schema(), hasKey: Boolean(key()) };
}

async function checkSchema() {
  checking?.abort();
  const { signal } = (checking = new AbortController());
  try {
    const text = schema();
    say("verdict", text && "Checking…", "quiet");
    element("schema").removeAttribute("aria-invalid");
    if (!text) return;
    const verdict = await (await call("v1/constraints/check", { key: key(), body: bodyText({}, text), signal })).json();
    if (!verdict.accepted) throw new Error(verdict.reason);
    const shortest = verdict.shortest_tokens ? ` The shortest answer has ${verdict.shortest_tokens} tokens.` : "";
    const losses = verdict.narrowed.map(({ keyword, pointer, loss }) => `\nNarrowed ${keyword} at ${pointer}: ${loss}`);
    const warnings = verdict.warnings.map(({ pointer, message }) => `\nWarning at ${pointer}: ${message}`);
    say("verdict", `Accepted.${shortest}${losses.join("")}${warnings.join("")}`, warnings.length ? "bad" : "good");
  } catch (error) {
    if (signal.aborted) return;
    say("verdict", error.message, "bad");
    element("schema").setAttribute("aria-invalid", "true");
  }
}

function outcomeOf(choice, isConstrained) {
  if (choice.closed_early) {
    const places = choice.filled.map((pointer) => pointer || "the whole answer").join(", ");
    return [`Tokens ran out. The answer is valid, but this was cut or made up: ${places || "its end"}.`, "bad"];
  }
  if (choice.finish_reason === "length") return ["Tokens ran out.", "bad"];
  if (choice.finish_reason === "abort") return ["The server stopped the answer.", "bad"];
  return [isConstrained ? "Done, and checked against the schema." : "Done.", "good"];
}

async function stream(signal) {
  const { fields, schema } = request();
  const extras = { stream: true, return_token_details: true, logprobs: element("probabilities").checked };
  const body = bodyText({ ...fields, ...extras }, schema);
  const began = performance.now();
  let [count, firstAfter] = [0, null];
  for await (const { choices } of events(await call("v1/chat/completions", { key: key(), body, signal }))) {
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

function setRunning(controller) {
  const [idle, busy] = controller ? ["run", "stop"] : ["stop", "run"];
  const hadFocus = document.activeElement === element(idle);
  running = controller;
  element(busy).disabled = false;
  if (hadFocus) element(busy).focus();
  element(idle).disabled = true;
}

async function run(event) {
  event.preventDefault();
  if (running) return;
  setRunning(new AbortController());
  answer.clear();
  element("speed").textContent = "";
  element("snippet").hidden = true;
  say("outcome", "Running…", "quiet");
  try {
    await stream(running.signal);
  } catch (error) {
    say("outcome", running.signal.aborted ? "Stopped. The answer is not whole." : error.message, "bad");
  } finally {
    setRunning(null);
  }
}

async function copy(write) {
  const box = element("snippet");
  try {
    box.value = write(request());
  } catch (error) {
    return say("outcome", error.message, "bad");
  }
  box.hidden = false;
  try {
    await navigator.clipboard.writeText(box.value);
    say("outcome", "Copied.", "good");
  } catch {
    // Browsers offer the clipboard only to localhost and HTTPS.
    box.focus();
    box.select();
    say("outcome", "Press Ctrl+C to copy it.");
  }
}

async function connect() {
  try {
    const { data } = await (await call("v1/models", { key: key() })).json();
    const plain = data.filter(({ tuned }) => !tuned); // a tuned model takes no other schema
    element("model").replaceChildren(...plain.map(({ id }) => new Option(id)));
    if (!running) say("outcome", "");
  } catch (error) {
    say("outcome", error.message, "bad");
  }
  checkSchema();
}

function showExample() {
  const example = EXAMPLES[element("example").value];
  element("prompt").value = example.prompt;
  element("schema").value = schemaText(example.schema);
}

element("example").append(...Object.keys(EXAMPLES).map((name) => new Option(name)));
element("example").addEventListener("change", () => {
  showExample();
  checkSchema();
});
element("schema").addEventListener("input", afterTyping(checkSchema));
element("key").addEventListener("input", afterTyping(connect));
element("request").addEventListener("submit", run);
element("stop").addEventListener("click", () => running?.abort());
element("copy-curl").addEventListener("click", () => copy(asCurl));
element("copy-python").addEventListener("click", () => copy(asPython));
document.addEventListener("keydown", (event) => {
  if (event.key === "Escape") running?.abort();
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) element("request").requestSubmit();
});
showExample();
connect();
