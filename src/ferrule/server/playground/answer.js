/** Shows an answer token by token. The model's text only ever becomes text nodes. */
export class AnswerView {
  #decoder = new TextDecoder();
  #current = null;

  constructor(box, caption) {
    this.box = box;
    this.caption = caption;
    this.hint = caption.textContent;
    box.addEventListener("pointerover", ({ target }) => target !== box && this.#point(target));
    box.addEventListener("keydown", (event) => this.#step(event));
  }

  clear() {
    this.box.replaceChildren();
    this.#decoder = new TextDecoder();
    this.#current = null;
    this.caption.textContent = this.hint;
  }

  add({ bytes, origin, special }, logprob) {
    // A character that is split over several tokens appears with the last of them.
    const text = this.#decoder.decode(Uint8Array.from(bytes), { stream: true });
    if (!text || (special && origin !== "forced")) return;
    const span = document.createElement("span");
    span.className = origin;
    span.textContent = text;
    span.title = logprob === undefined ? origin : `${origin}, probability ${percent(Math.exp(logprob))}`;
    this.box.append(span);
  }

  #point(span) {
    this.#current?.classList.remove("current");
    this.#current = span;
    span.classList.add("current");
    this.caption.textContent = `[${span.textContent.replaceAll("\n", "↵")}] ${span.title}`;
  }

  #step(event) {
    const { firstElementChild: first, lastElementChild: last } = this.box;
    const next = {
      ArrowRight: this.#current ? this.#current.nextElementSibling : first,
      ArrowLeft: this.#current ? this.#current.previousElementSibling : last,
      Home: first,
      End: last,
    }[event.key];
    if (!next) return;
    event.preventDefault();
    this.#point(next);
    next.scrollIntoView({ block: "nearest" });
  }
}

function percent(share) {
  return share < 0.0001 ? "under 0.01%" : `${Number((share * 100).toPrecision(3))}%`;
}
