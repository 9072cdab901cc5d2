import { callForJson } from "./api.js";
import { isRecord, withTyped } from "./json.js";
import { keep, recall, recallShared } from "./storage.js";

export const checkTask = ({ schema, locale }, examples = [], signal) =>
  callForJson("playground/check", { body: withTyped({ locale, examples }, "schema", schema), signal });

/** The rows that a person has checked, by their texts. Those that do not fit the schema are set aside, and not lost. */
export class Corrections {
  #byText = new Map(recall("corrections", []));

  get(text) {
    const found = this.#byText.get(text);
    return found?.fits ? found : undefined;
  }

  /** As `--examples`, `ferrule tune` and /v1/extract take them. */
  get examples() {
    return [...this.#byText].filter(([, { fits }]) => fits).map(([text, { data }]) => ({ text, data }));
  }

  get setAside() {
    return this.#byText.size - this.examples.length;
  }

  /** Throws why the record cannot be an example. */
  async add(task, text, entered) {
    if (!text) throw new Error("This row has no text, so it cannot be an example.");
    const [verdict] = (await checkTask(task, [{ text, ...entered }])).examples;
    if (verdict.error) throw new Error(`This cannot be saved: ${verdict.error}.`);
    this.#byText.set(text, { ...verdict, fits: true });
    this.#keep();
  }

  remove(text) {
    this.#byText.delete(text);
    this.#keep([text]);
  }

  clear() {
    const texts = [...this.#byText.keys()];
    this.#byText.clear();
    this.#keep(texts);
  }

  /** Checks them all against a task's schema, and gives that schema's fields. */
  async fitTo(task, signal) {
    const saved = [...this.#byText];
    const { fields, examples } = await checkTask(task, saved.map(([text, { data }]) => ({ text, data })), signal);
    // Nobody has checked a field that is new to the schema, and the example would teach that it is empty.
    const size = (data) => (isRecord(data) ? Object.keys(data).length : 0);
    saved.forEach(([, correction], index) => {
      const verdict = examples[index];
      correction.fits = !verdict.error && size(verdict.data) === size(correction.data);
      if (correction.fits) correction.fields = verdict.fields;
    });
    this.#keep();
    return fields;
  }

  /** What other tabs have checked stays in the copy that outlives them. */
  #keep(removed = []) {
    const shared = new Map([...recallShared("corrections", []), ...this.#byText]);
    for (const text of removed) shared.delete(text);
    keep("corrections", [...this.#byText], [...shared]);
  }
}
