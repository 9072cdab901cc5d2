"use strict";
// Shows one page of the cards at a time. Users' text is only ever added as text nodes.

const PAGE_SIZE = 100;
const COLOURS = 8;
const SURE = 0.9; // an empty field with less confidence gets a line of its own
const byId = (id) => document.getElementById(id);
const cards = JSON.parse(byId("data").textContent);
const pictures = JSON.parse(byId("pictures").textContent);
const names = [...new Set(cards.flatMap((card) => card.fields.map((field) => field.name)))].sort();
let matching = cards;
let first = 0;

function element(tag, className, children) {
  const made = document.createElement(tag);
  made.className = className;
  for (const child of children) if (child) made.append(child);
  return made;
}

const isolated = (text) => element("bdi", "", [text]);
const colour = (name) => `colour-${Math.max(names.indexOf(name), 0) % COLOURS}`;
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
  const source = pictures[`${card.title}/${number}`];
  if (!source) return element("p", "quiet", [`The picture of page ${number} is left out.`]);
  const picture = Object.assign(new Image(), { src: source, alt: `Page ${number}` });
  const marks = boxes.map(([name, [left, top, right, bottom]]) => {
    const mark = element("div", `box ${colour(name)}`, []);
    mark.title = mark.dataset.field = name;
    mark.style.inset = [top, 1 - right, 1 - bottom, left].map((share) => `${100 * share}%`).join(" ");
    return mark;
  });
  return element("div", "", [element("span", "quiet", [picture.alt]), element("div", "sheet", [picture, ...marks])]);
}

function evidenceOf(card) {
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

function rowOf({ name, value, wanted, confidence }) {
  const button = element("button", `field ${colour(name)}`, [name]);
  button.onclick = () => showQuote(button.closest("article"), name);
  const isWrong = wanted !== undefined;
  const given = element("span", isWrong ? "wrong" : "", [isolated(value || "(empty)")]);
  const label = isWrong && element("div", "right", ["label: ", isolated(wanted || "(empty)")]);
  return element("tr", "", [
    element("td", "", [button]),
    element("td", "value", [given, label]),
    element("td", "number quiet", [figure(confidence)]),
  ]);
}

function articleOf(card) {
  const isSurelyEmpty = (field) => !field.value && field.wanted === undefined && (field.confidence ?? 1) >= SURE;
  const empty = card.fields.filter(isSurelyEmpty).map((field) => field.name);
  return element("article", "", [
    element("header", "", [
      element("h3", "", [card.title]),
      card.confidence != null && element("span", "confidence", [`confidence ${figure(card.confidence)}`]),
      ...card.tags.map((tag) => element("span", "tag", [tag])),
      element("span", "quiet", [card.note]),
    ]),
    element("div", "", evidenceOf(card)),
    element("div", "", [
      card.error && element("p", "wrong", [card.error]),
      element("table", "", card.fields.filter((field) => !isSurelyEmpty(field)).map(rowOf)),
      empty.length && element("p", "quiet", [`Empty: ${empty.join(", ")}`]),
    ]),
  ]);
}

function show(start) {
  first = start;
  const shown = matching.slice(first, first + PAGE_SIZE);
  byId("cards").replaceChildren(...shown.map(articleOf));
  byId("position").textContent = shown.length ? `${first + 1} to ${first + shown.length} of ${matching.length}` : "None";
  byId("previous").disabled = first === 0;
  byId("next").disabled = first + PAGE_SIZE >= matching.length;
}

function turn(pages) {
  show(first + pages * PAGE_SIZE);
  byId("cards").scrollIntoView();
}

function wordsOf(card) {
  const text = card.passages[0].parts.map(([piece]) => piece).join("");
  const values = card.fields.flatMap((field) => [field.value, field.wanted]);
  return [card.title, card.note, card.error, text, ...values].join("\n").toLowerCase();
}

function choose() {
  const sought = byId("search").value.toLowerCase();
  const tag = byId("tag").value;
  matching = cards.filter(
    (card) => (!tag || card.tags.includes(tag)) && (!sought || (card.words ??= wordsOf(card)).includes(sought)),
  );
  if (byId("order").value === "falling") matching.reverse();
  show(0);
}

const counts = new Map();
for (const tag of cards.flatMap((card) => card.tags)) counts.set(tag, (counts.get(tag) ?? 0) + 1);
for (const tag of [...counts.keys()].sort()) byId("tag").add(new Option(`${tag} (${counts.get(tag)})`, tag));
byId("order").parentElement.hidden = cards.every((card) => card.confidence == null);
for (const id of ["search", "tag", "order"]) byId(id).oninput = choose;
byId("previous").onclick = () => turn(-1);
byId("next").onclick = () => turn(1);
choose();
