/** The list of projects: making, choosing, naming, exporting, importing and deleting them. */
import { callForJson } from "./api.js";
import { connection } from "./connection.js";
import { download, element } from "./dom.js";
import { importEarlierWork } from "./earlier-work.js";
import { EXTRACTIONS, NARROW, schemaText } from "./examples.js";
import { savedFields } from "./fields.js";
import { ask, attempt, create, current, fetchBlob, look, PROJECTS } from "./project.js";

let hasImported = false;

const inAddress = () => location.hash.match(/^#extract\/(\w+)$/)?.[1];
const act = (id, event, work) => element(id).addEventListener(event, () => attempt("project-status", work));
export const fileName = (suffix) => `${current.project.name.replace(/[\\/:*?"<>|]/g, "-")}${suffix}`;

/** Opens this project, or else the one in the address, or else the latest. */
export async function showProjects(wanted = inAddress() ?? current.id) {
  const { projects, is_stored: isStored } = await callForJson(PROJECTS);
  // A server that stores nothing leaves the browser its copy, which must not come in again with each reload.
  if (!hasImported && (isStored || !projects.length)) {
    hasImported = true;
    const imported = await importEarlierWork(isStored);
    if (imported) return showProjects(imported);
  }
  const id = (projects.find((each) => each.id === wanted) ?? projects.at(-1))?.id ?? null;
  element("not-stored").hidden = isStored;
  element("projects").replaceChildren(...projects.map((each) => new Option(each.name, each.id, false, each.id === id)));
  if (id !== current.id) await savedFields().catch(() => {});
  if (location.hash.startsWith("#extract")) history.replaceState(null, "", id ? `#extract/${id}` : "#extract");
  await look(id);
}

/** A tuned model brings its own fields. */
export async function newProject(name = `Project ${element("projects").length + 1}`) {
  const tuned = connection.models.find(({ id, tuned }) => tuned && id === element("model").value);
  const question = tuned && { record_schema: schemaText(tuned.schema, NARROW), locale: tuned.tuned.locale ?? "" };
  await showProjects(await create(name, question));
}

element("job-example").append(new Option("Try an example", ""), ...Object.keys(EXTRACTIONS).map((name) => new Option(name)));
act("job-example", "change", async () => {
  const name = element("job-example").value;
  element("job-example").value = "";
  const { schema, texts } = EXTRACTIONS[name];
  await showProjects(await create(name, { record_schema: schema }, texts.map((text) => ({ text }))));
});
act("projects", "change", () => showProjects(element("projects").value));
act("new-project", "click", () => newProject());
act("import", "click", () => element("import-file").click());
act("import-file", "change", async () => {
  const [body] = element("import-file").files;
  element("import-file").value = "";
  if (body) await showProjects((await callForJson(PROJECTS, { body })).id);
});
act("export", "click", async () => {
  await savedFields().catch(() => {});
  download(fileName(".ferrule"), await fetchBlob("/downloads/project"));
});
act("rename", "click", async () => {
  const name = prompt("The project's name", current.project.name)?.trim();
  if (name) await ask("PATCH", "", { name });
  await showProjects();
});
act("delete", "click", async () => {
  if (confirm(`Delete ${current.project.name}, with its texts and corrections, for good?`)) await ask("DELETE", "");
  await showProjects();
});
current.addEventListener("changed", () => {
  for (const id of ["project", "project-choice", "project-actions"]) element(id).hidden = !current.id;
  element("no-project").hidden = Boolean(current.id);
});
