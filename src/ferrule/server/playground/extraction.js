/** The view that turns texts into a table of records, and corrected records into examples. */
import { Away } from "./api.js";
import { extractRows } from "./batches.js";
import { connection, untilBack } from "./connection.js";
import { Corrections, checkTask } from "./corrections.js";
import { afterTyping, counted, download, element, handOver, say } from "./dom.js";
import { Drafts } from "./drafts.js";
import { edit } from "./editor.js";
import { EXTRACTIONS, NARROW, schemaText } from "./examples.js";
import { typedSchema } from "./json.js";
import { keep, recall } from "./storage.js";
import { RecordTable } from "./table.js";
import { givenTexts, unloadFiles } from "./texts.js";
import { schemaChecker } from "./verdict.js";

const corrections = new Corrections();
const exampleOf = ({ text }) => corrections.get(text);
const table = new RecordTable({ exampleOf, onEdit: correct, onToggle: toggle });
// The table keeps the task that it was made with, whatever is typed afterwards.
let sheet = recall("sheet", { task: null, fields: [], rows: [] });
let running = null;

const tunedModel = () => connection.models.find(({ id, tuned }) => tuned && id === element("model").value);
const schemaBox = () => element(tunedModel() ? "tuned-schema" : "record-schema");
const locale = () => element("locale").value.trim() || tunedModel()?.tuned.locale || undefined;
const checkSchema = schemaChecker(schemaBox, "record-verdict", (schema, signal) => checkTask({ schema, locale: locale() }, [], signal));
const keepSheet = () => keep("sheet", sheet);

function refresh() {
  const tuned = tunedModel();
  element("tuned-schema").value = tuned ? schemaText(tuned.schema, NARROW) : "";
  element("tuned-schema").hidden = !tuned;
  element("record-schema").hidden = element("instructions").disabled = Boolean(tuned);
  show();
  checkSchema();
}

function show() {
  table.show(sheet.rows, sheet.fields);
  const count = corrections.examples.length;
  const aside = corrections.setAside ? ` ${corrections.setAside} set aside, for another schema.` : "";
  element("teaching").hidden = !count && !aside;
  element("example-count").textContent = `${counted(count, "example")} from checked rows.${aside}`;
  element("download-examples").disabled = !count;
  element("teach").hidden = !count || Boolean(tunedModel()); // a tuned model learns only by tuning
  const isCalibrated = sheet.rows.every(({ record }) => record?.status !== "ok" || record.calibrated);
  const caveat = isCalibrated ? "" : " Confidence ranks rows; it is not calibrated.";
  element("table-help").textContent = `Choose a value to correct it, or ✓ if the row is right.${caveat}`;
}

function tally() {
  const done = sheet.rows.filter((row) => !row.isWaiting || exampleOf(row));
  const failed = done.filter((row) => !exampleOf(row) && row.record?.error).length;
  Object.assign(element("bar"), { max: sheet.rows.length, value: done.length });
  const share = done.length < sheet.rows.length ? `${done.length.toLocaleString("en")} of ` : "";
  return `${share}${counted(sheet.rows.length, "row")}${failed ? ` (${failed} failed)` : ""}`;
}

async function newSheet(signal) {
  const task = { schema: typedSchema(schemaBox()), locale: locale() };
  const given = await givenTexts();
  if (!given.length) throw new Error("There are no texts; paste some, or choose a file.");
  if (!task.schema) throw new Error("There is no schema.");
  const fields = await corrections.fitTo(task, signal);
  // Until a row is done again, it shows what it had.
  const before = new Map(task.schema === sheet.task?.schema ? sheet.rows.map(({ text, record }) => [text, record]) : []);
  const rows = given.map(({ text, place, fault }, index) => {
    const record = fault ? { status: "error", error: `${place}: ${fault}`, confidence: 0 } : before.get(text);
    return { number: index + 1, text, place, record, isWaiting: !fault && !(record && corrections.get(text)) };
  });
  return { task, fields, rows };
}

function request() {
  const fields = { model: element("model").value, locale: sheet.task.locale };
  if (tunedModel()) return { fields };
  const instructions = element("instructions").value.trim() || undefined;
  return { fields: { ...fields, instructions, examples: corrections.examples }, schema: sheet.task.schema };
}

async function extractAll(signal) {
  sheet = await newSheet(signal);
  const [asked, began] = [request(), performance.now()];
  const onReply = ({ warnings = [] }) => {
    say("progress", `${tally()}…`, "quiet");
    element("warnings").textContent = warnings.join("\n");
    show();
  };
  const onWait = (error) => {
    if (error instanceof Away) say("progress", `The table is not whole: the server stopped at ${tally()}.`, "bad");
    else say("progress", `Waiting at ${tally()}. ${error.message}`, "doubtful");
  };
  onReply({});
  element("bar").hidden = false;
  element("records-title").scrollIntoView({ block: "nearest" });
  await extractRows(sheet.rows.filter((row) => row.isWaiting && !exampleOf(row)), asked, { signal, onReply, onWait });
  const taught = asked.fields.examples?.length ? `, with ${counted(asked.fields.examples.length, "example")}` : "";
  say("progress", `Done: ${tally()} in ${((performance.now() - began) / 1000).toFixed(1)} s${taught}.`, "good");
}

async function run(event) {
  event.preventDefault();
  while (running) {
    running.controller.abort();
    await running.ended;
  }
  const controller = new AbortController();
  handOver("start", "halt");
  say("progress", "Starting…", "quiet");
  const report = (error) => {
    say("progress", controller.signal.aborted ? `Stopped at ${tally()}.` : error.message, "bad");
    if (error instanceof Away) untilBack();
  };
  const end = () => {
    running = null;
    element("bar").hidden = true;
    handOver("halt", "start");
    keepSheet();
  };
  running = { controller, ended: extractAll(controller.signal).catch(report).finally(end) };
}

async function correct(row, focused, fault) {
  const save = (entered) => corrections.add(sheet.task, row.text, entered);
  await edit({ row, record: exampleOf(row) ?? row.unchecked ?? row.record, columns: table.columns, focused, fault, save });
  show();
  table.refocus();
}

async function toggle(row) {
  const example = exampleOf(row);
  if (example) {
    // The editor offers a correction again, so a slip of the finger does not lose it.
    row.unchecked = JSON.stringify(example.data) === JSON.stringify(row.record?.data) ? undefined : example;
    corrections.remove(row.text);
  } else if (row.unchecked || row.record?.status !== "ok") {
    await correct(row, 0);
  } else {
    await corrections.add(sheet.task, row.text, { data: row.record.data }).catch((error) => correct(row, 0, error.message));
  }
  show();
}

/** In the form of `ferrule extract --details`. Rows that were never done are left out. */
function recordLines() {
  return sheet.rows.flatMap((row) => {
    const { number, text, record, isWaiting } = row;
    const example = exampleOf(row);
    const outcome = example ? { status: "ok", data: example.data, fields: example.fields, checked: true } : record;
    return example || (record && !isWaiting) ? [JSON.stringify({ row: number, ...outcome, text })] : [];
  });
}

function forget() {
  const count = corrections.examples.length + corrections.setAside;
  if (!confirm(`Forget ${counted(count, "example")}? Download them first if you may need them.`)) return;
  corrections.clear();
  show();
}

const boxes = {
  texts: element("texts"),
  unit: element("unit"),
  schema: element("record-schema"),
  instructions: element("instructions"),
  locale: element("locale"),
};
new Drafts(element("job-example"), boxes, EXTRACTIONS, () => {
  unloadFiles();
  checkSchema();
});
for (const box of [boxes.schema, boxes.locale]) box.addEventListener("input", afterTyping(checkSchema));
element("job").addEventListener("submit", run);
element("teach").addEventListener("click", run);
element("halt").addEventListener("click", () => running?.controller.abort());
element("forget").addEventListener("click", forget);
element("download-examples").addEventListener("click", () => download("examples.jsonl", corrections.examples.map((each) => JSON.stringify(each))));
element("download-records").addEventListener("click", () => download("records.jsonl", recordLines()));
addEventListener("pagehide", () => running && keepSheet());
show();
if (sheet.rows.length) say("progress", `${tally()}, from earlier.`, "quiet");

export const extraction = {
  takes: () => true,
  refresh,
  start: () => element("job").requestSubmit(),
  stop: () => running?.controller.abort(),
};
