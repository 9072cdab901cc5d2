/** The view that turns texts into checked records: its run, what it has learnt, how right it is, and its downloads. */
import { counted, download, element, handOver, say } from "./dom.js";
import { editNext } from "./editor.js";
import { savedFields } from "./fields.js";
import { ask, attempt, clearKeyErrors, current, fetchBlob, look } from "./project.js";
import { fileName, showProjects } from "./projects.js";
import "./records.js";
import { addPasted } from "./texts.js";

const SUFFIXES = { xlsx: ".xlsx", csv: ".csv", jsonl: ".jsonl", examples: " examples.jsonl", folder: " tuned.zip" };
let notices = "";

const percent = (share) => `${Math.round(100 * share)}%`;

function progressOf({ counts, run, is_running: isRunning }) {
  const total = counts.rows - counts.unreadable;
  const share = `${(total - counts.waiting).toLocaleString("en")} of ${counted(total, "row")}`;
  Object.assign(element("bar"), { hidden: !isRunning, max: total || 1, value: total - counts.waiting });
  if (isRunning) return run.examples ? `Extracting, with ${counted(run.examples, "example")}: ${share}` : `Extracting: ${share}`;
  if (!run) return "";
  return counts.waiting ? `Stopped: ${share}` : `Done: ${counted(total, "row")}`;
}

function teachingOf({ counts, run }) {
  const checked = counts.checked - counts.sampled;
  if (!checked) return "Check the rows that it is least sure of, and extract again. About 30 make a difference.";
  return `${counted(checked, "checked row")} to learn from.${run ? ` The last run learnt from ${run.examples}.` : ""}`;
}

function accuracyOf({ sample, counts }) {
  if (!sample) return counts.sampled ? "Extract again, to measure it on the sample." : "Check rows that are drawn at random. It never learns from these, so they show how often it is right.";
  const { right, size, least, most } = sample;
  return `Wholly right on ${right} of ${counted(size, "random row")}: ${percent(right / size)}, and with 95% confidence ${percent(least)} to ${percent(most)}.`;
}

function show() {
  const { project } = current;
  if (!project) return;
  const { counts, sample, run } = project;
  const unchecked = counts.rows - counts.checked;
  element("progress").textContent = progressOf(project);
  element("teaching").textContent = teachingOf(project);
  element("accuracy").textContent = accuracyOf(project);
  element("bound").textContent = sample ? `It accepts ${counts.accepted.toLocaleString("en")} of ${counted(unchecked, "unchecked row")}. ${sample.statement}` : "";
  element("start").firstChild.textContent = run ? "Extract again" : "Extract";
  if (project.is_running) handOver("start", "halt");
  else handOver("halt", "start");
  for (const id of ["suggested", "random"]) element(id).disabled = !(counts.rows && project.names.length);
  if (document.activeElement !== element("precision")) element("precision").value = Number((100 * project.precision).toPrecision(6));
  const news = [run?.error, ...(run?.notices ?? [])].filter(Boolean).join("\n");
  if (news !== notices) say("warnings", (notices = news), run?.error ? "bad" : "doubtful");
}

/** With the fields as they are typed, and then with a look at what has changed. */
async function act(work) {
  if (!current.id) return;
  const hasWorked = await attempt("warnings", async () => {
    await savedFields();
    await work();
  });
  if (!hasWorked) return;
  notices = "";
  look();
}

const start = () =>
  act(async () => {
    await addPasted();
    if (!current.project.counts.rows) throw new Error("There are no texts yet; paste some, or choose a file.");
    await ask("POST", "/run", { model: element("model").value });
  });
const stop = () => current.project?.is_running && attempt("warnings", () => ask("DELETE", "/run")).then(() => look());

current.addEventListener("changed", show);
element("start").addEventListener("click", start);
element("halt").addEventListener("click", stop);
for (const queue of ["suggested", "random"]) element(queue).addEventListener("click", () => act(() => editNext(queue)));
element("precision").addEventListener("change", ({ target }) => target.reportValidity() && act(() => ask("PATCH", "", { precision: target.valueAsNumber / 100 })));
element("download").addEventListener("click", () => {
  const kind = element("download-kind").value;
  attempt("warnings", async () => download(fileName(SUFFIXES[kind]), await fetchBlob(`/downloads/${kind}`)));
});

export const extraction = {
  takes: () => true,
  refresh: () => (clearKeyErrors(), attempt("project-status", () => showProjects())),
  start,
  stop,
};
