/** The dialog in which a person checks a row. It sends what was typed, and the server reads that by each field's kind. */
import { element, make, say, smallButton } from "./dom.js";
import { parseExact } from "./json.js";
import { ask, attempt, look } from "./project.js";
import { evidenceOf } from "./record.js";

const dialog = element("editor");
const WORDS = new Intl.Segmenter(undefined, { granularity: "word" });
const HINTS = { date: "such as 2024-03-21", json: "JSON" };
let row = null; // { number, queue, shown, readers }
let active = null; // the box that a selection fills
let isSaving = false;

const typed = () => Object.fromEntries(row.readers.map(([name, read]) => [name, read()]));
const mayClose = () => JSON.stringify(typed()) === row.first || confirm("Close without saving what you have typed?");

/** With a queue, saving goes on to its next row. */
export function edit(number, queue = null, fault = "") {
  return attempt("warnings", async () => {
    const { card, entries, typed: shown } = await ask("GET", `/rows/${number}`);
    const isPartial = entries.some((entry) => entry.is_answered) && entries.some((entry) => !entry.is_answered);
    const controls = entries.map((entry) => [entry, ...controlOf(entry, shown[entry.name], entry.name)]);
    const groups = controls.map(([entry, node]) => groupOf(entry, node));
    const settled = groups.filter((_, index) => isPartial && entries[index].is_answered);
    const earlier = make("details", { hidden: !isPartial }, make("summary", {}, "Already checked"), ...settled);
    row = { number, queue, shown, readers: controls.map(([entry, , read]) => [entry.name, read]) };
    row.first = JSON.stringify(typed());
    element("editor-title").textContent = card.title + { random: ", drawn at random", suggested: ", suggested", null: "" }[queue];
    element("editor-text").replaceChildren(...evidenceOf(card));
    for (const details of element("editor-text").querySelectorAll("details")) details.open = true;
    element("editor-fields").replaceChildren(...groups.filter((group) => !settled.includes(group)), earlier);
    element("editor-save").textContent = queue ? "Save, and go on" : "Save";
    say("editor-fault", fault || (card.error ?? ""), "bad");
    active = null;
    if (!dialog.open) dialog.showModal();
    element("editor-fields").querySelector("textarea, select, button")?.focus();
  });
}

export async function editNext(queue) {
  const { number } = await ask("POST", `/next/${queue}`);
  if (number) return edit(number, queue);
  dialog.close();
  say("warnings", "No row is left to check.", "quiet");
}

function groupOf({ name, kind, description }, node) {
  const title = [make("bdi", {}, name), make("span", { className: "quiet" }, description && ` ${description}`)];
  const isGroup = kind === "list" || kind === "item";
  return make(isGroup ? "fieldset" : "label", { className: "entry" }, make(isGroup ? "legend" : "span", {}, ...title), ...[node].flat());
}

/** Gives the control, and a function that reads it. */
function controlOf(entry, value, ariaLabel) {
  if (entry.kind === "list" || entry.kind === "item") return tableOf(entry, value, ariaLabel);
  const wordsOf = (label) => ({ true: "yes", false: "no" })[label] ?? (label.startsWith('"') ? parseExact(label) : label);
  const options = ["", ...entry.labels].map((label) => new Option(label && wordsOf(label), label, false, label === value));
  const box = entry.kind === "label" ? make("select", { ariaLabel }, ...options) : make("textarea", { ariaLabel, value, rows: 1, dir: "auto", placeholder: HINTS[entry.kind] ?? "" });
  box.onfocus = () => {
    active?.classList.remove("active");
    (active = box.options ? null : box)?.classList.add("active");
  };
  return [box, () => box.value];
}

function tableOf(entry, value, name) {
  const isList = entry.kind === "list";
  const item = isList ? entry.parts[0] : entry;
  const columns = item.kind === "item" ? item.parts : [item];
  const body = make("tbody");
  let made = 0;
  const add = (given) => {
    const called = isList ? `${name}, item ${++made}` : name;
    const cells = columns.map((column) => (column === item ? controlOf(item, given ?? "", called) : controlOf(column, given?.[column.name] ?? "", `${called}, ${column.name}`)));
    const line = make("tr", {}, ...cells.map(([node]) => make("td", {}, node)));
    line.read = () => (item.kind === "item" ? Object.fromEntries(cells.map(([, read], index) => [columns[index].name, read()])) : cells[0][1]());
    line.append(make("td", {}, isList ? smallButton("×", `Remove ${called}`, () => (line.remove(), more.focus())) : ""));
    body.append(line);
    return cells[0][0];
  };
  const more = smallButton("Add an item", `Add an item to ${name}`, () => add().focus());
  (isList ? value : [value]).forEach((each) => add(each));
  const head = make("thead", { hidden: item.kind !== "item" }, make("tr", {}, ...columns.map((column) => make("th", {}, column.name))));
  const isBlank = (read) => Object.values(typeof read === "string" ? [read] : read).every((each) => !each.trim());
  const readAll = () => [...body.children].map((line) => line.read());
  return [[make("table", {}, head, body), ...(isList ? [more] : [])], () => (isList ? readAll().filter((each) => !isBlank(each)) : readAll()[0])];
}

/** A selection grows to whole words, since a quote must be made of them. */
function takeSelection() {
  const [selection, text] = [getSelection(), element("editor-text").querySelector(".text")];
  const range = selection.rangeCount && selection.getRangeAt(0);
  if (!dialog.open || !active || !range || range.collapsed || !text.contains(range.commonAncestorContainer)) return;
  const before = new Range();
  before.setStart(text, 0);
  before.setEnd(range.startContainer, range.startOffset);
  const start = before.toString().length;
  const words = WORDS.segment(text.textContent);
  const [first, last] = [words.containing(start), words.containing(start + range.toString().length - 1)];
  const isUnspaced = /[\p{sc=Han}\p{sc=Hiragana}\p{sc=Katakana}\p{sc=Thai}]/u.test(range.toString());
  if (first && last) active.value = (isUnspaced ? range.toString() : text.textContent.slice(first.index, last.index + last.segment.length)).trim();
}

async function save(event) {
  event.preventDefault();
  if (isSaving) return;
  isSaving = true;
  await attempt("editor-fault", async () => {
    const path = `/rows/${row.number}`;
    await ask("PATCH", path, { shown: row.shown, typed: typed() }).catch(async (error) => {
      if (error.status === 409) takeAsSeen((await ask("GET", path)).typed);
      throw error;
    });
    if (row.queue) await editNext(row.queue);
    else dialog.close();
    look();
  });
  isSaving = false;
}

/** The user has been told of another tab's values, so the next save replaces those that were typed over here. */
function takeAsSeen(theirs) {
  for (const [name, own] of Object.entries(typed())) {
    if (JSON.stringify(own) !== JSON.stringify(row.shown[name])) row.shown = { ...row.shown, [name]: theirs[name] };
  }
}

document.addEventListener("selectionchange", takeSelection);
dialog.querySelector("form").addEventListener("submit", save);
dialog.addEventListener("keydown", (event) => {
  if (event.key === "Enter" && !event.shiftKey && !event.isComposing && event.target.matches("textarea, select")) save(event);
});
dialog.addEventListener("cancel", (event) => mayClose() || event.preventDefault());
element("editor-cancel").addEventListener("click", () => mayClose() && dialog.close());
addEventListener("beforeunload", (event) => dialog.open && JSON.stringify(typed()) !== row.first && event.preventDefault());
