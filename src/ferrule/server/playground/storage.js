/** What the browser keeps over a reload. A tab reads its own copy first, so two tabs do not undo each other's work. */
import { say } from "./dom.js";
import { parseExact } from "./json.js";

const PREFIX = "ferrule.1."; // with the version of what is stored
const unsaved = new Set();
let isErased = false;

export const recall = (name, otherwise) => read("sessionStorage", name) ?? recallShared(name, otherwise);
export const recallShared = (name, otherwise) => read("localStorage", name) ?? otherwise;

function read(store, name) {
  try {
    return parseExact(window[store].getItem(PREFIX + name));
  } catch {
    return null;
  }
}

/** A new tab starts from `shared`. */
export function keep(name, value, shared = value) {
  if (isErased) return;
  const copies = Object.entries({ sessionStorage: value, localStorage: shared }).filter(([store, copy]) => {
    try {
      window[store].removeItem(PREFIX + name); // so that nothing stale is left if the rest fails
      window[store].setItem(PREFIX + name, JSON.stringify(copy));
      return true;
    } catch {
      return false;
    }
  });
  if (copies.length) return unsaved.delete(name);
  if (!unsaved.size) say("connection", "The browser has no room to keep this work over a reload; download what you need.", "bad");
  unsaved.add(name);
}

export function eraseAll() {
  for (const store of [sessionStorage, localStorage]) {
    for (const name of Object.keys(store)) if (name.startsWith(PREFIX)) store.removeItem(name);
  }
  isErased = true;
  unsaved.clear();
  location.reload();
}

addEventListener("beforeunload", (event) => unsaved.size && event.preventDefault());
