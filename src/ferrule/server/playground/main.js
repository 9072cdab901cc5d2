import { connect, connection } from "./connection.js";
import { afterTyping, element } from "./dom.js";
import { extraction } from "./extraction.js";
import { generation } from "./generation.js";
import { eraseAll } from "./storage.js";

const VIEWS = { generate: generation, extract: extraction };

const viewName = () => (location.hash.startsWith("#extract") ? "extract" : "generate");
const view = () => VIEWS[viewName()];

function showView() {
  for (const name of Object.keys(VIEWS)) {
    element(`${name}-view`).hidden = name !== viewName();
    document.querySelector(`nav [href="#${name}"]`).ariaCurrent = name === viewName() ? "page" : null;
  }
  if (!connection.models.length) return;
  const chosen = element("model").value;
  const names = connection.models.filter(view().takes).map(({ id }) => id);
  element("model").replaceChildren(...names.map((name) => new Option(name, name, false, name === chosen)));
  view().refresh();
}

addEventListener("hashchange", showView);
connection.addEventListener("connected", showView);
element("model").addEventListener("change", () => view().refresh());
element("key").addEventListener("input", afterTyping(connect));
element("erase").addEventListener("click", () => confirm("Erase all that this page has kept in this browser?") && eraseAll());
document.addEventListener("keydown", (event) => {
  if (element("editor").open) return;
  if (event.key === "Escape") view().stop();
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) {
    event.preventDefault();
    view().start();
  }
});
showView();
connect();
