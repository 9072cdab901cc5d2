/** Earlier releases kept the Extract view's table, corrections and drafts in the browser. They become projects. */
import { isRecord } from "./json.js";
import { create } from "./project.js";
import { split } from "./splitting.js";
import { forget, recall } from "./storage.js";

const NAMES = ["sheet", "corrections", "file", "job-example"];

/** Gives the id of the project with the corrections, if there was anything. */
export async function importEarlierWork(isStored) {
  const [sheet, corrections, file, menu] = NAMES.map((name) => recall(name, null));
  let id = null;
  for (const [name, { texts, unit, schema, instructions, locale }] of Object.entries(menu?.drafts ?? {})) {
    const rows = split(texts ?? "", unit).map((text) => ({ text }));
    id = await createSomehow(name, { record_schema: schema, instructions, locale }, rows);
  }
  const rows = new Map([...(file?.rows ?? []), ...(sheet?.rows ?? [])].filter(({ text }) => text).map(({ text, record }) => [text, { text, record }]));
  for (const [text, { data }] of corrections ?? []) {
    const labels = (isRecord(data) ? Object.entries(data) : [["(record)", data]]).map(([name, value]) => [name, { value }]);
    rows.set(text, { ...rows.get(text), text, set_aside: labels, is_ticked: true });
  }
  if (rows.size) id = await createSomehow("From this browser", { record_schema: sheet?.task?.schema, locale: sheet?.task?.locale }, [...rows.values()]);
  if (isStored) NAMES.forEach(forget);
  return id;
}

/** A draft's schema may be half typed, and a project takes only a whole one. It is then kept as a text. */
const createSomehow = (name, question, rows) =>
  create(name, question, rows).catch((error) => {
    if (error.status !== 400 || !question.record_schema) throw error;
    return create(name, {}, [...rows, { text: question.record_schema }]);
  });
