// A record beside its text, in reports and on the server's page. Users' text is only ever added as text nodes.

const COLOURS = 8;
const SURE = 0.9; // an empty field with less confidence gets a line of its own
const GOOD_TAGS = ["checked", "accepted", "random sample"];

/** The page sets these: all fields' names, for their colours, and a page's picture as an address or a promise of one. */
export const look = { names: [], pictureOf: () => null };

function element(tag, className, children) {
  const made = document.createElement(tag);
  made.className = className;
  for (const child of children) if (child) made.append(child);
  return made;
}

const isolated = (text) => element("bdi", "", [text]);
const colour = (name) => `colour-${Math.max(look.names.indexOf(name), 0) % COLOURS}`;
// Rounded down, so that a row below a threshold never seems to reach it.
const figure = (confidence) => (confidence == null ? "" : (Math.floor(confidence * 1000 + 1e-6) / 1000).toFixed(3));

function passageOf({ caption, parts }) {
  const text = element("div", "text", parts.map(([piece, fields], index) => {
    if (!fields.length) return piece;
    const mark = element("mark", colour(fields.at(-1)), [piece]);
    mark.title = fields.join(", ");
    mark.fields = fields;
    const next = parts[index + 1]?.[1] ?? [];
    mark.dataset.ends = fields.filter((name) => !next.includes(name)).join(", ");
    return mark;
  }));
  text.dir = "auto";
  return element("div", "passage", [caption && element("span", "quiet", [caption]), text]);
}

function sheetOf(card, { number, boxes }) {
  const source = look.pictureOf(card, number);
  if (!source) return element("p", "quiet", [`The picture of page ${number} is left out.`]);
  const picture = Object.assign(new Image(), { alt: `Page ${number}` });
  Promise.resolve(source).then((src) => (picture.src = src), (error) => (picture.alt = error.message));
  const marks = boxes.map(([name, [left, top, right, bottom]]) => {
    const mark = element("div", `box ${colour(name)}`, []);
    mark.title = mark.dataset.field = name;
    mark.style.inset = [top, 1 - right, 1 - bottom, left].map((share) => `${100 * share}%`).join(" ");
    return mark;
  });
  return element("div", "", [element("span", "quiet", [picture.alt]), element("div", "sheet", [picture, ...marks])]);
}

export function evidenceOf(card) {
  const passages = card.passages.map(passageOf);
  if (!card.pages.length) return passages;
  const text = element("details", "", [element("summary", "quiet", ["The text as it was read"]), ...passages]);
  return [element("div", "sheets", card.pages.map((page) => sheetOf(card, page))), text];
}

function showQuote(article, name) {
  const box = [...article.querySelectorAll(".box")].find((each) => each.dataset.field === name);
  box?.scrollIntoView({ block: "nearest" });
  for (const text of article.querySelectorAll(".text")) {
    const mark = [...text.querySelectorAll("mark")].find((each) => each.fields.includes(name));
    if (mark) text.scrollTop = mark.offsetTop - text.clientHeight / 2;
  }
}

function itemsOf([members, ...items]) {
  const line = (tag, cells) => element("tr", "", cells.map((cell) => element(tag, "", [isolated(cell)])));
  return element("table", "items", [line("th", members), ...items.map((item) => line("td", item))]);
}

function rowOf({ name, value, items, wanted, confidence }) {
  const button = element("button", `field ${colour(name)}`, [name]);
  button.onclick = () => showQuote(button.closest("article"), name);
  const isWrong = wanted !== undefined;
  const given = element("span", isWrong ? "wrong" : "", [items ? itemsOf(items) : isolated(value || "(empty)")]);
  const label = isWrong && element("div", "right", ["label: ", isolated(wanted || "(empty)")]);
  return element("tr", "", [
    element("td", "", [button]),
    element("td", "value", [given, label]),
    element("td", "number quiet", [figure(confidence)]),
  ]);
}

export function articleOf(card, ...actions) {
  const isSurelyEmpty = (field) => !field.value && field.wanted === undefined && (field.confidence ?? 1) >= SURE;
  const empty = card.fields.filter(isSurelyEmpty).map((field) => field.name);
  return element("article", "record", [
    element("header", "", [
      element("h3", "", [card.title]),
      card.confidence != null && element("span", "confidence", [`confidence ${figure(card.confidence)}`]),
      ...card.tags.map((tag) => element("span", GOOD_TAGS.includes(tag) ? "tag right" : "tag", [tag])),
      element("span", "quiet", [isolated(card.note)]),
      actions.length && element("span", "actions", actions),
    ]),
    element("div", "", evidenceOf(card)),
    element("div", "", [
      card.error && element("p", "wrong", [card.error]),
      element("table", "", card.fields.filter((field) => !isSurelyEmpty(field)).map(rowOf)),
      empty.length && element("p", "quiet", [`Empty: ${empty.join(", ")}`]),
    ]),
  ]);
}
