/** The project's fields, in a form or as JSON Schema, with its instructions and locale. Each change is saved. */
import { Away } from "./api.js";
import { connection } from "./connection.js";
import { KINDS, newField, recordOf, schemaOf } from "./definitions.js";
import { afterTyping, element, make, say, smallButton } from "./dom.js";
import { NARROW, schemaText } from "./examples.js";
import { parseExact, typedSchema } from "./json.js";
import { ask, current, look } from "./project.js";

const BOXES = { record_schema: element("record-schema"), instructions: element("instructions"), locale: element("locale") };
const saveSoon = afterTyping(() => savedFields().catch(() => {}));
let record = null; // what the form holds
let formFault = null;
let saved = null; // the question that the server has, as far as this tab knows
let saving = Promise.resolve();
let isStale = false; // another tab has changed it, and the user has been told

const typed = () => Object.fromEntries(Object.entries(BOXES).map(([name, box]) => [name, box.value]));
const isSame = (one, other) => Object.keys(BOXES).every((name) => one[name] === other[name]);
const isUnsaved = () => Boolean(saved) && (Boolean(formFault) || !isSame(typed(), saved));

/** Resolves once the server has what is typed, and throws why it cannot. */
export function savedFields() {
  return (saving = saving.catch(() => {}).then(save));
}

async function save() {
  if (!isUnsaved()) return;
  const [question, id] = [typed(), current.id];
  try {
    if (formFault) throw formFault;
    if (isStale) throw new Error(element("record-verdict").textContent);
    typedSchema(BOXES.record_schema);
    const { warnings } = await ask("PATCH", "", { question, was: saved });
    if (id !== current.id) return;
    saved = question;
    if (warnings.length) say("record-verdict", `Saved, but this may not do what you mean.\n${warnings.join("\n")}`, "bad");
    else say("record-verdict", "Saved.", "good");
    look();
  } catch (error) {
    say("record-verdict", error.message, "bad");
    if (error.status === 409) [isStale, saved] = [true, (await ask("GET", "")).question];
    if (error instanceof Away) look();
    throw error;
  }
}

function edited() {
  isStale = false;
  say("record-verdict", isUnsaved() ? "Saving…" : "Saved.", isUnsaved() ? "quiet" : "good");
  saveSoon();
}

function formEdited() {
  try {
    BOXES.record_schema.value = record.members.length ? schemaText(schemaOf(record), NARROW) : "";
    formFault = null;
  } catch (error) {
    formFault = error;
  }
  edited();
}

function show(question) {
  for (const [name, box] of Object.entries(BOXES)) box.value = question[name];
  [saved, isStale] = [typed(), false];
  say("record-verdict", "");
  readJson();
}

function readJson() {
  const text = BOXES.record_schema.value.trim();
  try {
    record = text ? recordOf(parseExact(text)) : { members: [] };
  } catch {
    record = null;
  }
  formFault = null;
  drawForm();
}

function drawForm(focused) {
  const isJson = element("as-json").checked;
  element("fields").hidden = isJson;
  BOXES.record_schema.hidden = !isJson;
  const onlyJson = make("p", { className: "quiet" }, "This schema is no list of fields, so it can be shown only as JSON Schema.");
  element("fields").replaceChildren(...(record ? listOf(record, false) : [onlyJson]));
  [...element("fields").querySelectorAll("*")].find((each) => each.subject === focused?.[0] && each.purpose === focused?.[1] && focused)?.focus();
}

/** `focused` is the subject and the purpose of the control that gets the keyboard. */
function reshaped(...focused) {
  drawForm(focused);
  formEdited();
}

function listOf(parent, isInner) {
  const add = smallButton(isInner ? "Add a field to it" : "Add a field", null, () => {
    parent.members.push(newField());
    reshaped(parent.members.at(-1), "name");
  });
  return [...parent.members.map((field) => definitionOf(field, parent, isInner)), Object.assign(add, { subject: parent, purpose: "add" })];
}

function definitionOf(field, parent, isInner) {
  const control = (tag, purpose, properties, ...children) => make(tag, { subject: field, purpose, ...properties }, ...children);
  const box = (tag, purpose, ariaLabel, value, read = (text) => text) =>
    control(tag, purpose, { ariaLabel, placeholder: ariaLabel, value, oninput: ({ target }) => ((field[purpose] = read(target.value)), formEdited()) });
  const tick = (purpose, text) => {
    const onchange = ({ target }) => ((field[purpose] = target.checked), reshaped(field, purpose));
    return make("label", { className: "quiet" }, control("input", purpose, { type: "checkbox", checked: field[purpose], onchange }), ` ${text}`);
  };
  const kinds = Object.entries({ ...KINDS, custom: "As in the JSON" }).filter(([kind]) => kind === field.kind || (kind !== "custom" && !(isInner && kind === "item")));
  const onchange = ({ target: { value: kind } }) => {
    Object.assign(field, { kind, rest: undefined, listRest: undefined, isList: kind === "item", mayBeEmpty: !["label", "boolean"].includes(kind) });
    reshaped(field, "kind");
  };
  const remove = smallButton("Remove", null, () => {
    parent.members.splice(parent.members.indexOf(field), 1);
    reshaped(parent, "add");
  });
  const isPlain = field.kind !== "custom";
  const parts = [
    box("input", "name", "Name", field.name),
    control("select", "kind", { ariaLabel: "Kind", onchange }, ...kinds.map(([kind, words]) => new Option(words, kind, false, kind === field.kind))),
    isPlain && box("input", "description", "Description", field.description),
    field.kind === "label" && box("textarea", "labels", "Labels, one on each line", field.labels.join("\n"), (text) => text.split("\n").map((each) => each.trim()).filter(Boolean)),
    field.kind === "item" && make("div", {}, ...listOf(field, true)),
    make(
      "div",
      { className: "row" },
      ...(isPlain ? [tick("isList", "A list")] : []),
      ...(isPlain && !field.isList && field.kind !== "item" ? [tick("mayBeEmpty", "May be empty")] : []),
      Object.assign(remove, { className: "small end" }),
    ),
  ];
  return make("fieldset", { className: "definition", ariaLabel: "Field" }, ...parts.filter(Boolean));
}

element("as-json").addEventListener("change", readJson);
for (const box of Object.values(BOXES)) box.addEventListener("input", edited);
current.addEventListener("opened", () => (current.project ? show(current.project.question) : (saved = null)));
current.addEventListener("changed", async () => {
  // What another tab has changed is taken over, unless this one has changes of its own.
  const isNews = () => current.project && !isUnsaved() && !isSame(current.project.question, saved);
  if (!isNews()) return;
  const [id, before] = [current.id, saved];
  const { question } = await ask("GET", "").catch(() => ({ question: saved })); // the look may be older than a save
  if (id === current.id && saved === before && !isUnsaved() && !isSame(question, saved)) show(question);
});
connection.addEventListener("connected", saveSoon);
addEventListener("beforeunload", (event) => isUnsaved() && event.preventDefault());
