import { keep, recall, recallShared } from "./storage.js";

const MOST_DRAFTS = 10;

/** The menu of examples. Changing one makes a draft of it, which stays in the menu and outlives a reload. */
export class Drafts {
  /** `boxes` has an input for each key of an example. */
  constructor(menu, boxes, examples, onChosen) {
    Object.assign(this, { menu, boxes, examples });
    const saved = recall(menu.id, { drafts: {}, made: 0, chosen: null });
    Object.assign(this, { drafts: saved.drafts, made: saved.made });
    this.#list(saved.chosen);
    this.#show();
    menu.addEventListener("change", () => {
      this.#takeFromOtherTabs();
      this.#list(menu.value);
      this.#show();
      this.#keep();
      onChosen();
    });
    for (const box of Object.values(boxes)) box.addEventListener("input", () => this.#edited());
  }

  #list(chosen) {
    const names = Object.keys({ ...this.examples, ...this.drafts });
    this.menu.replaceChildren(...names.map((name) => new Option(name, name, false, name === chosen)));
  }

  #show() {
    const values = this.drafts[this.menu.value] ?? this.examples[this.menu.value];
    for (const [name, box] of Object.entries(this.boxes)) box.value = values[name] ?? "";
  }

  #takeFromOtherTabs() {
    const shared = recallShared(this.menu.id, this);
    this.drafts = { ...this.drafts, ...shared.drafts };
    this.made = Math.max(this.made, shared.made);
  }

  /** If another tab has changed the same draft, this tab's version becomes a new one. */
  #edited() {
    const chosen = this.menu.value;
    const known = JSON.stringify(this.drafts[chosen]);
    this.#takeFromOtherTabs();
    const name = known && known === JSON.stringify(this.drafts[chosen]) ? chosen : `Your draft ${++this.made}`;
    const values = Object.fromEntries(Object.entries(this.boxes).map(([name, box]) => [name, box.value]));
    const others = Object.entries(this.drafts).filter(([other]) => other !== name);
    this.drafts = Object.fromEntries([...others, [name, values]].slice(-MOST_DRAFTS));
    this.#list(name);
    this.#keep();
  }

  #keep() {
    keep(this.menu.id, { drafts: this.drafts, made: this.made, chosen: this.menu.value });
  }
}
