const TYPING_PAUSE = 300;

export const element = (id) => document.getElementById(id);

/** Strings among the children become text nodes, so nothing that a user or a model wrote is ever read as markup. */
export function make(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

export function say(id, text, mood = "") {
  element(id).textContent = text;
  element(id).className = mood;
}

export const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

export function afterTyping(action) {
  let timer;
  return () => {
    clearTimeout(timer);
    timer = setTimeout(action, TYPING_PAUSE);
  };
}

/** Enables one button in place of another, without losing the keyboard's place. */
export function handOver(fromId, toId) {
  const hadFocus = document.activeElement === element(fromId);
  element(toId).disabled = false;
  if (hadFocus) element(toId).focus();
  element(fromId).disabled = true;
}

export function download(name, blob) {
  const href = URL.createObjectURL(blob);
  make("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

export const smallButton = (text, ariaLabel, onclick) => make("button", { type: "button", className: "small", ariaLabel, onclick }, text);
