/** One page of the project's rows, each shown as a report shows it. */
import { afterTyping, element, make, smallButton } from "./dom.js";
import { edit } from "./editor.js";
import { ask, attempt, current, fetchBlob, look } from "./project.js";
import { articleOf, look as recordLook } from "./record.js";

const MOST_PICTURES = 100;
const pictures = new Map();
let shown = new Map(); // articles by their cards' JSON, so that one which has not changed keeps its focus and scrolling
let start = 0;
let pageSize = 0;
let looks = 0;

recordLook.pictureOf = (card, page) => {
  const key = `${current.id}/${card.number}/${card.note}/${page}`;
  if (!pictures.has(key)) {
    const address = fetchBlob(`/rows/${card.number}/pages/${page}`).then(URL.createObjectURL);
    pictures.set(key, address);
    address.catch(() => pictures.delete(key));
  }
  for (const [oldest, address] of [...pictures].slice(0, -MOST_PICTURES)) {
    pictures.delete(oldest);
    address.then(URL.revokeObjectURL, () => {});
  }
  return pictures.get(key);
};

/** Ticking a row says that the values on its card are right. */
async function tick(card, box) {
  const path = `/rows/${card.number}`;
  const work = () => ask("PATCH", path, box.checked ? { shown: {}, typed: {}, seen: card.digest } : {});
  if (await attempt("warnings", work)) return look();
  box.checked = !box.checked;
  if (!box.checked) edit(card.number, null, element("warnings").textContent);
}

function articleFor(card) {
  if (!card.has_text || !current.project.names.length) return articleOf(card);
  const box = make("input", { type: "checkbox", id: `tick-${card.number}`, checked: card.is_checked, ariaLabel: `Row ${card.number} is right` });
  box.onchange = () => tick(card, box);
  const correct = Object.assign(smallButton("Correct", `Correct row ${card.number}`, () => edit(card.number)), { id: `correct-${card.number}` });
  return articleOf(card, make("label", {}, box, " Right"), correct);
}

async function show() {
  const own = ++looks;
  if (!current.id) return;
  const query = new URLSearchParams({ start, ...Object.fromEntries(["search", "show", "order"].map((id) => [id, element(id).value])) });
  const page = await ask("GET", `/rows?${query}`).catch(() => null); // the project's own look reports it
  if (!page || own !== looks) return;
  const { names } = current.project;
  if (JSON.stringify(names) !== JSON.stringify(recordLook.names)) shown.clear();
  [recordLook.names, start, pageSize] = [names, page.start, page.page_size];
  shown = new Map(page.cards.map((card) => [JSON.stringify(card), card]).map(([key, card]) => [key, shown.get(key) ?? articleFor(card)]));
  place([...shown.values()]);
  const figure = (number) => number.toLocaleString("en");
  element("page").textContent = page.count ? `${figure(start + 1)} to ${figure(start + page.cards.length)} of ${figure(page.count)}` : "No rows";
  element("previous").disabled = !start;
  element("next").disabled = start + pageSize >= page.count;
}

function place(articles) {
  const [list, focused] = [element("cards"), document.activeElement];
  for (const old of [...list.children]) if (!articles.includes(old)) old.remove();
  articles.forEach((article, index) => list.children[index] !== article && list.insertBefore(article, list.children[index] ?? null));
  if (focused.id && focused !== document.activeElement) element(focused.id)?.focus({ preventScroll: true });
}

async function turn(pages) {
  start = Math.max(0, start + pages * pageSize);
  await show();
  element("cards").scrollIntoView();
  element("cards").querySelector("input")?.focus({ preventScroll: true });
}

function fromTheTop() {
  start = 0;
  show();
}

current.addEventListener("opened", () => {
  [start, shown] = [0, new Map()];
  element("cards").replaceChildren();
});
current.addEventListener("changed", show);
element("search").addEventListener("input", afterTyping(fromTheTop));
for (const id of ["show", "order"]) element(id).addEventListener("change", fromTheTop);
element("previous").addEventListener("click", () => turn(-1));
element("next").addEventListener("click", () => turn(1));
