/** Adds texts to the project: pasted ones, or files, which the server reads as `ferrule extract` does. */
import { callForJson } from "./api.js";
import { counted, element, make, say, smallButton } from "./dom.js";
import { savedFields } from "./fields.js";
import { ask, attempt, current, look, pathOf } from "./project.js";
import { newProject } from "./projects.js";
import { split } from "./splitting.js";

const LARGEST_FILE_MB = 32; // of a request's body
const form = element("preview");
let reading = Promise.resolve();
let faults = [];
let listed = "";

const pasted = () => split(element("texts").value, element("unit").value);

function showFiles() {
  const { files = [], counts } = current.project ?? {};
  element("text-count").textContent = counts ? counted(counts.rows, "text") + (counts.unreadable ? `, of which ${counts.unreadable} cannot be used` : "") : "";
  if (listed === (listed = JSON.stringify(files))) return;
  const items = files.map(({ id, name, split, rows, warnings }) => {
    const remove = async () => {
      if (!confirm(`Remove ${name}, with its records and corrections?`)) return;
      await attempt("file-status", () => ask("DELETE", `/files/${id}`));
      element("choose-file").focus();
      look();
    };
    const about = make("span", {}, make("bdi", {}, name), make("span", { className: "quiet" }, ` ${counted(rows, "text")}, ${split}`));
    about.append(...warnings.map((warning) => make("p", { className: "doubtful" }, warning)));
    return make("li", {}, about, smallButton("Remove", `Remove ${name}`, remove));
  });
  element("files").replaceChildren(...items);
}

/** They wait for those that were dropped before. One that cannot be read does not stop the others. */
function take(chosen) {
  const files = [...chosen];
  reading = reading.then(async () => {
    if (!files.length || !(current.id || (await attempt("project-status", () => newProject(files[0].name.slice(0, 200)))))) return;
    await savedFields().catch(() => {});
    const id = current.id;
    faults = [];
    for (const [index, file] of files.entries()) {
      say("file-status", `Reading ${file.name} (${index + 1} of ${files.length})…`, "quiet");
      await add(file, id).catch((error) => faults.push(error.message));
      await look();
    }
    say("file-status", faults.join("\n"), "bad");
  });
}

async function add(file, id) {
  if (file.size > LARGEST_FILE_MB << 20) throw new Error(`${file.name} is larger than ${LARGEST_FILE_MB} MB; give it to \`ferrule extract\`.`);
  if (!file.size) throw new Error(`${file.name} is empty, or is a folder; drop the files that are in it.`);
  const send = (extra) => {
    const query = new URLSearchParams({ ...Object.fromEntries(new FormData(form)), name: file.name, ...extra });
    return callForJson(pathOf(`/files?${query}`, id), { body: file });
  };
  form.reset();
  element("column").replaceChildren();
  try {
    for (let isFirst = true; ; isFirst = false) {
      // A document needs no choices, so it is added at once.
      const { added, preview, error } = await send({ preview: 1 }).catch((error) => ({ error }));
      if (added) return;
      if (error && (error.status !== 400 || !/--\w/.test(error.message)) && isFirst) throw error;
      showPreview(file, preview, error, isFirst);
      const choice = await nextChoice();
      if (choice === "add") faults.push(...(await send()).notices);
      if (choice !== "change") return;
    }
  } finally {
    if (form.contains(document.activeElement)) element("choose-file").focus();
    form.hidden = true;
  }
}

function showPreview(file, preview, error, isFirst) {
  const { count, split, notices = [], texts = [], columns = [], column, answer_columns: answers = [], has_answers: hasAnswers } = preview ?? {};
  say("file-status", faults.join("\n"), "bad");
  say("preview-summary", error?.message ?? [`${file.name}: ${counted(count, "text")}, ${split}.`, ...notices].join("\n"), error ? "bad" : "");
  element("column").replaceChildren(...columns.map((name) => new Option(name, name, false, name === column)));
  element("column-choice").hidden = element("column").disabled = columns.length < 2;
  element("preview-texts").replaceChildren(...texts.map((text) => make("li", { dir: "auto" }, text)));
  element("answers-choice").hidden = element("answers").disabled = !answers.length;
  element("answers-choice").lastChild.textContent = `It has the right answers, in ${answers.join(", ")}`;
  if (isFirst) element("answers").checked = hasAnswers;
  element("reading").open ||= Boolean(error);
  Object.assign(element("add-file"), { disabled: Boolean(error), textContent: error ? "Add" : `Add ${counted(count, "text")}` });
  form.hidden = false;
  if (isFirst) element(error ? "skip-file" : "add-file").focus();
}

const nextChoice = () =>
  new Promise((resolve) => {
    const choose = (choice) => ((element("add-file").disabled = true), resolve(choice));
    form.onsubmit = (event) => (event.preventDefault(), choose("add"));
    form.onchange = ({ target }) => target.id !== "answers" && choose("change");
    element("skip-file").onclick = () => choose("skip");
  });

function countPasted() {
  const count = pasted().length;
  Object.assign(element("add-texts"), { disabled: !count, textContent: `Add ${counted(count, "text")}` });
}

/** Those that are in the box, if there are any. */
export async function addPasted() {
  const texts = pasted();
  if (!texts.length) return;
  await ask("POST", "/texts", { name: "Pasted texts", split: element("unit").selectedOptions[0].text, texts });
  element("texts").value = "";
  countPasted();
  await look();
}

current.addEventListener("changed", showFiles);
for (const id of ["texts", "unit"]) element(id).addEventListener("input", countPasted);
element("add-texts").addEventListener("click", () => attempt("file-status", addPasted).then(() => element("texts").focus()));
element("choose-file").addEventListener("click", () => element("file").click());
element("file").addEventListener("change", ({ target }) => {
  take(target.files);
  target.value = "";
});
for (const name of ["dragover", "dragleave", "drop"]) {
  document.body.addEventListener(name, (event) => {
    if (element("extract-view").hidden || !event.dataTransfer.types.includes("Files")) return;
    event.preventDefault();
    document.body.classList.toggle("dropping", name === "dragover");
    if (name === "drop") take(event.dataTransfer.files);
  });
}
addEventListener("beforeunload", (event) => pasted().length && event.preventDefault());
