/** Where the texts come from: the lines of a box, or files, which the server reads as `ferrule extract` does. */
import { Away, callForJson } from "./api.js";
import { connection, untilBack } from "./connection.js";
import { counted, element, say } from "./dom.js";
import { keep, recall } from "./storage.js";

const LARGEST_FILE_MB = 32; // of a request's body
const NOTICES_SHOWN = 5;

let loaded = recall("file", null); // { name, rows }
let files = [];
let reading = null;

/** Each has a `text`, or else a `fault`. */
export async function givenTexts() {
  await reading?.done;
  if (loaded) return loaded.rows;
  if (files.length) throw new Error("The file has not been read; see the message beside it.");
  const separator = { "": "\n", paragraph: /\n\s*\n/, all: undefined }[element("unit").value];
  const pieces = element("texts").value.toWellFormed().split(separator);
  return pieces.map((piece) => ({ text: piece.trim() })).filter(({ text }) => text);
}

export function unloadFiles() {
  reading?.controller.abort();
  files = [];
  say("file-status", "");
  setLoaded(null);
}

function setLoaded(value) {
  keep("file", (loaded = value));
  show();
}

function show() {
  const name = loaded?.name ?? nameOf(files);
  element("texts").hidden = Boolean(name);
  element("loaded").hidden = !name;
  element("loaded-name").textContent = loaded ? `${name}: ${counted(loaded.rows.length, "row")}` : name;
}

const nameOf = (files) => (files.length > 1 ? counted(files.length, "file") : (files[0]?.name ?? ""));

function load(chosen) {
  if (!chosen.length) return;
  reading?.controller.abort();
  files = [...chosen];
  const controller = new AbortController();
  reading = { controller, done: readAll(controller.signal) };
}

async function readAll(signal) {
  setLoaded(null);
  say("file-status", "Reading…", "quiet");
  const [rows, notices] = [[], []];
  try {
    for (const file of files) {
      const found = await read(file, signal);
      rows.push(...found.rows.map((row) => ({ ...row, place: `${file.name}, ${row.place}` })));
      notices.push(...found.notices);
    }
  } catch (error) {
    if (signal.aborted) return;
    if (error instanceof Away) untilBack();
    element("reading").open ||= error.message.includes(" --");
    return say("file-status", error.message, "bad");
  }
  notices.push(...rows.filter(({ fault }) => fault).map(({ place, fault }) => `${place}: ${fault}.`));
  const more = notices.length > NOTICES_SHOWN ? [`And ${notices.length - NOTICES_SHOWN} more.`] : [];
  say("file-status", [...notices.slice(0, NOTICES_SHOWN), ...more].join("\n"), "doubtful");
  setLoaded({ name: nameOf(files), rows });
}

async function read(file, signal) {
  if (file.size > LARGEST_FILE_MB << 20) throw new Error(`${file.name} is over ${LARGEST_FILE_MB} MB; give it to \`ferrule extract\`.`);
  const body = await file.arrayBuffer().catch(() => {
    throw new Error(`${file.name} is a folder, or has changed; choose the files again.`);
  });
  const options = [...element("reading").querySelectorAll("[name]")].map(({ name, value }) => [name, value.trim()]);
  const query = new URLSearchParams([["name", file.name], ...options.filter(([, value]) => value)]);
  return callForJson(`playground/rows?${query}`, { body, signal });
}

element("choose-file").addEventListener("click", () => element("file").click());
element("file").addEventListener("change", ({ target }) => {
  load(target.files);
  target.value = ""; // so that the same file can be chosen again
});
element("unload").addEventListener("click", () => {
  unloadFiles();
  element("texts").focus();
});
element("reading").addEventListener("change", ({ target }) => {
  if (!target.name) return;
  if (loaded && !files.length) say("file-status", "Choose the file again, to read it this way.", "doubtful");
  load(files);
});
connection.addEventListener("connected", () => loaded || load(files)); // a file may come before the key, or the server
for (const type of ["dragover", "dragleave", "drop"]) {
  addEventListener(type, (event) => {
    if (!event.dataTransfer.types.includes("Files")) return;
    event.preventDefault();
    document.body.classList.toggle("dropping", type === "dragover");
    if (type !== "drop") return;
    location.hash = "#extract";
    load(event.dataTransfer.files);
  });
}
show();
