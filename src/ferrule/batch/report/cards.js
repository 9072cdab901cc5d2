
// Shows one page of a report's cards at a time. It follows record.js, in one script.

const PAGE_SIZE = 100;
const byId = (id) => document.getElementById(id);
const cards = JSON.parse(byId("data").textContent);
const pictures = JSON.parse(byId("pictures").textContent);
look.names = [...new Set(cards.flatMap((card) => card.fields.map((field) => field.name)))].sort();
look.pictureOf = (card, number) => pictures[`${card.title}/${number}`];
let matching = cards;
let first = 0;

function show(start) {
  first = start;
  const shown = matching.slice(first, first + PAGE_SIZE);
  byId("cards").replaceChildren(...shown.map((card) => articleOf(card)));
  byId("position").textContent = shown.length ? `${first + 1} to ${first + shown.length} of ${matching.length}` : "None";
  byId("previous").disabled = first === 0;
  byId("next").disabled = byId("more").hidden = first + PAGE_SIZE >= matching.length;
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
byId("next").onclick = byId("more").onclick = () => turn(1);
choose();
