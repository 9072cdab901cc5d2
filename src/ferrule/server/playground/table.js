import { cellText, columnsOf, confidenceIn, spansIn, valueIn } from "./columns.js";
import { element, make } from "./dom.js";
import { colourOf, highlighted } from "./highlight.js";

const PAGE_ROWS = 50;
const LONGEST_GAP = 240;
const DOUBTFUL = 0.5;
const LIKELY = 0.8;

/** The records, a page at a time. It is one stop for Tab, and the arrow keys move within it. */
export class RecordTable {
  columns = [];
  #rows = [];
  #ordered = [];
  #page = 0;
  #settled = new Set(); // checked before the table was ordered; a row checked since then stays under the user's hand
  #drawn = new Map(); // for each row of the page, its line and what that was drawn from
  #place = { row: null, cell: 0 }; // of the one button that Tab stops at

  /** `exampleOf(row)` gives a row's corrected record, if it has one. */
  constructor({ exampleOf, onEdit, onToggle }) {
    Object.assign(this, { exampleOf, onEdit, onToggle, body: element("records").tBodies[0] });
    this.body.addEventListener("keydown", (event) => this.#move(event));
    element("order").addEventListener("change", () => {
      this.#startOver();
      this.#turnTo(0);
    });
    for (const [id, step] of [["previous", -1], ["next", 1]]) {
      element(id).addEventListener("click", () => {
        this.#turnTo(this.#page + step);
        this.#focus(this.#ordered[this.#page * PAGE_ROWS], 0);
      });
    }
  }

  show(rows, fields) {
    if (rows !== this.#rows) {
      this.#rows = rows;
      this.#startOver();
    }
    const columns = columnsOf(fields, rows);
    if (JSON.stringify(columns) !== JSON.stringify(this.columns)) this.#setColumns(columns);
    element("results").hidden = element("order").parentElement.hidden = !rows.length;
    element("no-records").hidden = Boolean(rows.length);
    this.#turnTo(this.#page);
  }

  /** After a dialog, whose opener may have been drawn again since. */
  refocus() {
    this.#focus(this.#place.row, this.#place.cell);
  }

  #startOver() {
    this.#page = 0;
    this.#place = { row: null, cell: 0 };
    this.#settled = new Set(this.#rows.filter(this.exampleOf));
    element("records").parentElement.scrollTop = 0;
  }

  #setColumns(columns) {
    this.columns = columns;
    const heading = (...children) => make("th", { scope: "col" }, ...children);
    const names = columns.map(({ name }, index) => heading(make("span", { className: colourOf(index) }, name)));
    element("records").tHead.replaceChildren(make("tr", {}, heading("#"), heading("Text"), ...names, heading("Confidence"), heading("Right")));
    const chosen = element("order").value;
    const orders = [["given", "As given"], ["least", "Least confident first"], ["most", "Most confident first"]];
    if (columns.length > 1) orders.push(...columns.map(({ name }, index) => [String(index), `Least confident of ${name}`]));
    element("order").replaceChildren(...orders.map(([value, text]) => new Option(text, value, false, value === chosen)));
  }

  #sorted() {
    const order = element("order").value;
    if (order === "given") return this.#rows;
    const column = this.columns[order];
    const rank = (row) => {
      const { record } = row;
      if (this.#settled.has(row)) return 3;
      if (!record) return 2; // after every confidence
      const confidence = (column ? confidenceIn(record, column) : record.confidence) ?? 0;
      return order === "most" ? -confidence : confidence;
    };
    return this.#rows.toSorted((a, b) => rank(a) - rank(b));
  }

  #turnTo(page) {
    const hadFocus = this.body.contains(document.activeElement);
    const count = this.#rows.length;
    this.#ordered = this.#sorted();
    const kept = this.#ordered.indexOf(this.#place.row);
    const last = Math.max(0, Math.ceil(count / PAGE_ROWS) - 1);
    this.#page = Math.max(0, Math.min(page, last));
    const first = this.#page * PAGE_ROWS;
    const shown = this.#ordered.slice(first, first + PAGE_ROWS);
    if (kept < first || kept >= first + PAGE_ROWS) this.#place = { row: shown[0], cell: 0 };
    this.#draw(shown);
    this.#mark(this.#place.row, this.#place.cell);
    if (hadFocus) this.#button(this.#place.row, this.#place.cell)?.focus({ preventScroll: true });
    element("pager").hidden = !last;
    element("page").textContent = `${first + 1} to ${first + shown.length} of ${count.toLocaleString("en")}`;
    element("previous").disabled = this.#page === 0;
    element("next").disabled = this.#page === last;
  }

  /** Lines that have not changed stay in place, so a click or a selection outlives the arrival of other records. */
  #draw(rows) {
    const drawings = rows.map((row) => {
      const [sources, old] = [[row.record, row.isWaiting, this.exampleOf(row), this.columns], this.#drawn.get(row)];
      return [row, old?.sources.every((each, index) => each === sources[index]) ? old : { sources, line: this.#line(row) }];
    });
    this.#drawn = new Map(drawings);
    const lines = drawings.map(([, { line }]) => line);
    for (const line of [...this.body.rows]) if (!lines.includes(line)) line.remove();
    lines.forEach((line, index) => line === this.body.rows[index] || this.body.insertBefore(line, this.body.rows[index] ?? null));
  }

  #line(row) {
    const example = this.exampleOf(row);
    const record = example ?? row.record;
    const names = this.columns.map(({ name }) => name);
    const spans = this.columns.map((column) => spansIn(record, column));
    const text = make("td", { className: "text" }, make("div", { dir: "auto" }, ...highlighted(row.text, names, spans, LONGEST_GAP)));
    if (record?.error) text.append(make("p", { className: "bad" }, `No record: ${record.error}`));
    const line = make(
      "tr",
      { className: example ? "checked" : row.isWaiting ? "waiting" : "" },
      make("th", { scope: "row", title: row.place ?? "" }, String(row.number)),
      text,
      ...this.columns.map((column, index) => this.#valueCell(row, example, column, index)),
      make("td", { className: "confidence" }, ...(example ? ["Checked"] : row.record ? meter(row.record.confidence) : ["Waiting"])),
      make("td", { className: "right" }, this.#toggle(row, example)),
    );
    line.querySelectorAll("button").forEach((button, cell) => {
      button.tabIndex = -1;
      for (const type of ["focus", "click"]) button.addEventListener(type, () => this.#mark(row, cell));
    });
    return line;
  }

  #valueCell(row, example, column, index) {
    const value = valueIn(example ?? row.record, column);
    const confidence = example ? undefined : confidenceIn(row.record, column);
    const isChanged = example && row.record && JSON.stringify(value) !== JSON.stringify(valueIn(row.record, column));
    const button = make(
      "button",
      { type: "button", title: `Correct ${column.name}`, onclick: () => this.onEdit(row, index) },
      make("span", { className: `name ${colourOf(index)}` }, column.name),
      make("span", { className: cellText(value) ? "value" : "value empty", dir: "auto" }, cellText(value) || "–"),
    );
    if (confidence !== undefined) button.append(make("small", { className: moodOf(confidence) }, percent(confidence)));
    if (isChanged) button.append(make("small", { className: "good" }, "corrected"));
    return make("td", { className: "field" }, button);
  }

  #toggle(row, example) {
    const properties = { type: "button", ariaLabel: `Row ${row.number} is right`, ariaPressed: String(Boolean(example)) };
    return make("button", { ...properties, title: "Use this row as an example", onclick: () => this.onToggle(row) }, "✓");
  }

  #button(row, cell) {
    return this.body.rows[this.#ordered.indexOf(row) - this.#page * PAGE_ROWS]?.querySelectorAll("button")[cell];
  }

  #mark(row, cell) {
    this.body.querySelector("[tabindex='0']")?.setAttribute("tabindex", "-1");
    this.#place = { row, cell: Math.min(cell, this.columns.length) };
    this.#button(row, this.#place.cell)?.setAttribute("tabindex", "0");
  }

  #focus(row, cell) {
    const page = Math.floor(this.#ordered.indexOf(row) / PAGE_ROWS);
    if (page !== this.#page) this.#turnTo(page);
    this.#button(row, cell)?.focus();
  }

  #move(event) {
    const [at, { cell }] = [this.#ordered.indexOf(this.#place.row), this.#place];
    const target = {
      ArrowUp: [at - 1, cell],
      ArrowDown: [at + 1, cell],
      ArrowLeft: [at, cell - 1],
      ArrowRight: [at, cell + 1],
      PageUp: [at - PAGE_ROWS, cell],
      PageDown: [at + PAGE_ROWS, cell],
      Home: [0, cell],
      End: [Infinity, cell],
    }[event.key];
    if (!target || event.altKey || event.metaKey) return;
    event.preventDefault();
    const within = (value, most) => Math.max(0, Math.min(value, most));
    this.#focus(this.#ordered[within(target[0], this.#ordered.length - 1)], within(target[1], this.columns.length));
  }
}

const moodOf = (confidence) => (confidence < DOUBTFUL ? "bad" : confidence < LIKELY ? "doubtful" : "quiet");
const percent = (confidence) => `${Math.floor(confidence * 100)}%`;
const meter = (value) => [
  make("span", {}, percent(value)),
  make("meter", { value, low: DOUBTFUL, high: LIKELY, optimum: 1, ariaHidden: "true" }),
];
