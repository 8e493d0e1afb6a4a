// Building the page. Strings only ever become text, so no name can become markup.

/** el("button", {class: "button", onclick}, "Text", child, [more]). Children that are null or false are left out. */
export function el(tag, attributes = {}, ...children) {
  return filled(document.createElement(tag), attributes, children);
}

/** The same for SVG. */
export function svg(tag, attributes = {}, ...children) {
  return filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

function filled(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (value === false || value == null) continue;
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name === "style") for (const pair of Object.entries(value)) element.style.setProperty(...pair);
    else element.setAttribute(name, value === true ? "" : value);
  }
  return fill(element, children);
}

/** Replace an element's children. */
export function fill(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter((child) => child !== false && child != null));
  return element;
}

/** A line icon from the path `d` on a grid of 24. */
export const icon = (d) => svg("svg", { class: "icon", viewBox: "0 0 24 24", "aria-hidden": "true" }, svg("path", { d }));

export const percent = (share) => `${Math.round(share * 100)}%`;

export const counted = (count, thing, things = `${thing}s`) => `${count.toLocaleString()} ${count === 1 ? thing : things}`;

export const panel = (title, ...children) => el("section", { class: "panel" }, title && el("h2", {}, title), children);

/** What stands in the place of content that is not there. */
export const empty = (title, ...children) =>
  el("div", { class: "empty" }, el("h2", {}, title), children.map((one) => (typeof one === "string" ? el("p", {}, one) : one)));

/** A labelled slider. Its `set` changes any of {min, max, step, value, refused}; `refused` is why it is disabled. */
export function slider(title, { format = String, oninput, ...initial }) {
  const [output, note] = [el("output", { "aria-hidden": "true" }), el("small")];
  const input = el("input", { type: "range", "aria-label": title, oninput: () => (show(), oninput(input.valueAsNumber)) });
  const field = el("div", { class: "field" }, el("span", {}, title, output), input, note);
  function show() {
    output.textContent = input.disabled ? "" : format(input.valueAsNumber);
    input.ariaValueText = output.textContent;
    input.style.setProperty("--filled", `${(100 * (input.value - input.min)) / (input.max - input.min || 1)}%`);
  }
  field.set = ({ value, refused, ...range }) => {
    Object.assign(input, range, { disabled: Boolean(refused) }, value == null ? {} : { value });
    note.textContent = refused ?? "";
    show();
  };
  field.set(initial);
  return field;
}

/** `kind` is "info", "good" or "bad". */
export function toast(message, kind = "info") {
  const toasts = document.getElementById("toasts");
  [...toasts.children].find((other) => other.textContent === message)?.remove();
  const note = el("p", { class: `toast ${kind}`, onclick: () => note.remove() }, message);
  toasts.append(note);
  setTimeout(() => note.remove(), kind === "bad" ? 10000 : 4000);
}

export function fail(error) {
  if (error?.name !== "AbortError") toast(error?.message ?? String(error), "bad");
}

/** Have the browser save a Blob. */
export function download(blob, name) {
  const href = URL.createObjectURL(blob);
  el("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60000);
}
