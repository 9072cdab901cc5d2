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

export function keep(name, value) {
  if (isErased) return;
  const copies = ["sessionStorage", "localStorage"].filter((store) => {
    try {
      window[store].removeItem(PREFIX + name); // so that nothing stale is left if the rest fails
      window[store].setItem(PREFIX + name, JSON.stringify(value));
      return true;
    } catch {
      return false;
    }
  });
  if (copies.length) return unsaved.delete(name);
  if (!unsaved.size) say("connection", "The browser has no room to keep these drafts over a reload; copy what you need.", "bad");
  unsaved.add(name);
}

export function forget(name) {
  for (const store of [sessionStorage, localStorage]) store.removeItem(PREFIX + name);
}

/** Other tabs erase their own copies, which they would otherwise write back. */
const erasures = new BroadcastChannel(`${PREFIX}erasures`);
erasures.onmessage = eraseHere;

export function eraseAll() {
  erasures.postMessage(null);
  eraseHere();
}

function eraseHere() {
  for (const store of [sessionStorage, localStorage]) {
    for (const name of Object.keys(store)) if (name.startsWith(PREFIX)) store.removeItem(name);
  }
  isErased = true;
  unsaved.clear();
  location.reload();
}

addEventListener("beforeunload", (event) => unsaved.size && event.preventDefault());
