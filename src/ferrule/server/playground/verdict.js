import { Away } from "./api.js";
import { untilBack } from "./connection.js";
import { say } from "./dom.js";
import { typedSchema } from "./json.js";

/** Gives a function that checks the schema in a box. `ask` gives `{ notes, warnings }`, or throws why it is refused. */
export function schemaChecker(currentBox, statusId, ask) {
  let checking = null;
  return async () => {
    checking?.abort();
    const { signal } = (checking = new AbortController());
    const box = currentBox();
    try {
      box.removeAttribute("aria-invalid");
      const schema = typedSchema(box);
      say(statusId, schema && "Checking…", "quiet");
      if (!schema) return;
      const { notes = "", warnings } = await ask(schema, signal);
      if (warnings.length) say(statusId, `Warning: this may not do what you mean.\n${warnings.join("\n")}\n${notes.trim()}`, "bad");
      else say(statusId, `Accepted.${notes}`, "good");
    } catch (error) {
      if (signal.aborted) return;
      say(statusId, error.message, "bad");
      if (error instanceof Away) untilBack();
      else box.setAttribute("aria-invalid", "true");
    }
  };
}
