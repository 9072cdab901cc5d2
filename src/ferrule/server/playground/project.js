/** The open project, as the server has it. It sends "opened" for another project, and "changed" after each look. */
import { Away, call, callForJson, WrongKey } from "./api.js";
import { untilBack } from "./connection.js";
import { say } from "./dom.js";

export const PROJECTS = "playground/projects";
const WHILE_RUNNING = 700; // milliseconds between looks

export const current = Object.assign(new EventTarget(), { id: null, project: null });
const keyErrors = new Set();
let looks = 0;
let timer = null;

export const pathOf = (rest = "", id = current.id) => `${PROJECTS}/${id}${rest}`;
export const ask = (method, rest, content, id = current.id) => callForJson(pathOf(rest, id), { method, body: content && JSON.stringify(content) });

/** Shows in that element why the work failed, and gives whether it succeeded. */
export async function attempt(statusId, work) {
  try {
    say(statusId, "");
    await work();
    return true;
  } catch (error) {
    say(statusId, error.message, "bad");
    if (error instanceof WrongKey) keyErrors.add(statusId);
    if (error instanceof Away) untilBack();
    return false;
  }
}

export function clearKeyErrors() {
  for (const id of keyErrors) say(id, "");
  keyErrors.clear();
}

/** Looks at the project again, or opens another. `null` closes it. */
export async function look(id = current.id) {
  const own = ++looks;
  clearTimeout(timer);
  let project = null;
  try {
    project = id && (await ask("GET", "", undefined, id));
  } catch (error) {
    if (own !== looks) return;
    if (error instanceof Away) return untilBack();
    say("project-status", error.message, "bad");
    if (error instanceof WrongKey) keyErrors.add("project-status");
    if (error.status !== 404) return;
  }
  if (own !== looks) return;
  const isOther = (project && id) !== current.id;
  Object.assign(current, { id: project && id, project });
  if (isOther) current.dispatchEvent(new Event("opened"));
  current.dispatchEvent(new Event("changed"));
  if (project?.is_running) timer = setTimeout(look, WHILE_RUNNING);
}

export const fetchBlob = async (rest) => (await call(pathOf(rest))).blob();

/** A new project goes to the server in the form of an export. Gives its id. */
export async function create(name, question = {}, rows = []) {
  const file = { name: "Given texts", split: "as they were given" };
  const lines = [{ ferrule_project: 1, project: { name, question } }, ...(rows.length ? [{ file }] : []), ...rows.map((row) => ({ row }))];
  return (await callForJson(PROJECTS, { body: new Blob(lines.map((line) => `${JSON.stringify(line)}\n`)) })).id;
}

document.addEventListener("visibilitychange", () => current.id && !document.hidden && look());
addEventListener("focus", () => current.id && look());
