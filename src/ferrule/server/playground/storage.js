/** What the browser keeps over a reload. A tab reads its own copy first, so two tabs do not undo each other's work. */
import { say } from "./dom.js";
import { parseExact } from "./json.js";

const PREFIX = "ferrule.1."; // with the version of what is stored
const unsaved = new Set();
let isErased = false;

export function recall(name, otherwise) {
  try {
    return parseExact(sessionStorage.getItem(PREFIX + name) ?? localStorage.getItem(PREFIX + name)) ?? otherwise;
  } catch {
    return otherwise;
  }
}

export function keep(name, value) {
  if (isErased) return;
  const text = JSON.stringify(value);
  const copies = ["sessionStorage", "localStorage"].filter((store) => {
    try {
      window[store].removeItem(PREFIX + name); // so that nothing stale is left if the rest fails
      window[store].setItem(PREFIX + name, text);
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
