/** The dialog in which a row is corrected. */
import { cellText, spansIn, valueIn } from "./columns.js";
import { element, make } from "./dom.js";
import { colourOf, highlighted } from "./highlight.js";
import { isRecord, parseExact } from "./json.js";

const dialog = element("editor");
element("editor-cancel").addEventListener("click", () => dialog.close());

/** Ends when the dialog has closed. `save` is given `{ data, cells }`, and throws why that is no example. */
export function edit({ row, record, columns, focused, fault = "", save }) {
  const names = columns.map(({ name }) => name);
  const inputs = columns.map((column) => inputFor(column, valueIn(record, column)));
  const label = (input, index) => make("label", {}, make("span", { className: colourOf(index) }, names[index]), input);
  element("editor-title").textContent = `Row ${row.number}`;
  element("editor-text").replaceChildren(...highlighted(row.text, names, columns.map((column) => spansIn(record, column))));
  element("editor-fields").replaceChildren(...inputs.map(label));
  element("editor-fault").textContent = fault;
  const form = dialog.querySelector("form");
  form.onsubmit = async (event) => {
    event.preventDefault();
    try {
      await save(entered(record, columns, inputs));
      dialog.close();
    } catch (error) {
      element("editor-fault").textContent = error.message;
    }
  };
  form.onkeydown = (event) => {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing || !inputs.includes(event.target)) return;
    event.preventDefault();
    form.requestSubmit();
  };
  dialog.showModal();
  inputs[focused].focus();
  inputs[focused].select?.();
  return new Promise((resolve) => dialog.addEventListener("close", resolve, { once: true }));
}

function inputFor(column, value) {
  if (!column.labels.length) {
    const text = column.isWhole ? (JSON.stringify(value) ?? "") : cellText(value);
    const placeholder = Array.isArray(value) ? "None. Part items with ;" : "None";
    return make("textarea", { defaultValue: text, rows: Math.min(6, text.split("\n").length), placeholder, dir: "auto" });
  }
  const isChosen = (label) => JSON.stringify(label) === JSON.stringify(value);
  const options = column.labels.map((label) => new Option(cellText(label) || "None", JSON.stringify(label), false, isChosen(label)));
  return make("select", {}, ...(column.labels.some(isChosen) ? [] : [new Option("", "")]), ...options);
}

/** What was not touched keeps its exact value. The server reads the rest by its field's type. */
function entered(record, columns, inputs) {
  if (columns[0].isWhole) {
    try {
      return { data: parseExact(inputs[0].value) };
    } catch {
      throw new Error("The record should be written as JSON.");
    }
  }
  const [data, cells] = [new Map(isRecord(record?.data) ? Object.entries(record.data) : []), new Map()];
  columns.forEach(({ name, labels }, index) => {
    const { value, defaultValue } = inputs[index];
    if (labels.length && value) data.set(name, parseExact(value));
    else if (!labels.length && value !== defaultValue) cells.set(name, value.trim().toWellFormed());
  });
  return { data: Object.fromEntries(data), cells: Object.fromEntries(cells) };
}
