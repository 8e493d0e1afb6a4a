// Small pieces that the panels share.

import { el, fill, icon } from "../dom.js";

export const ICONS = {
  select: "M6 3l13 9-6 1.5L10 20z",
  box: "M4 6h16v12H4z",
  oriented: "M3 14L15 3l6 7-12 11z",
  polygon: "M12 3l9 7-4 10-9-2-5-9z",
  points: "M7 16.5l3.5-8M13.5 8l4 5M4 18.5a2 2 0 104 0 2 2 0 10-4 0M10 6.5a2 2 0 104 0 2 2 0 10-4 0M17 14.5a2 2 0 104 0 2 2 0 10-4 0",
  outline: "M4 20L15 9M15 3v2M21 9h-2M19.5 4.5L18 6M10.5 4.5L12 6M19.5 13.5L18 12",
  undo: "M9 14L4 9l5-5M4 9h10a6 6 0 010 12h-3",
  redo: "M15 14l5-5-5-5M20 9H10a6 6 0 000 12h3",
  previous: "M15 5l-7 7 7 7",
  next: "M9 5l7 7-7 7",
  plus: "M12 5v14M5 12h14",
  minus: "M5 12h14",
  fit: "M4 9V4h5M20 9V4h-5M4 15v5h5M20 15v5h-5",
  help: "M3 12a9 9 0 1018 0 9 9 0 10-18 0M9.5 9.5a2.5 2.5 0 114 2c-1 .7-1.5 1-1.5 2M12 17v.01",
  edit: "M4 20l1-4L16 5l3 3L8 19z",
  remove: "M6 6l12 12M18 6L6 18",
  accept: "M5 13l4 4L19 7",
  reread: "M20 5v5h-5M19.5 10A8 8 0 1020 14",
};

export const button = (text, onclick, look = "", more = {}) => el("button", { type: "button", class: `button ${look}`, onclick, ...more }, text);

export const iconButton = (name, title, onclick, key) =>
  button(icon(ICONS[name]), onclick, "quiet square", { "aria-label": title, title: key ? `${title} (${key})` : title });

export const swatch = (colour) => el("span", { class: "swatch", style: { "--colour": colour } });

let isPointing = false;
addEventListener("pointerdown", () => (isPointing = true), true);
addEventListener("keydown", () => (isPointing = false), true);

/** A control that was clicked does not keep the focus, so keys stay shortcuts. One that is worked by keys does. */
export const release = (control) => isPointing && control?.blur();

const shownFor = new WeakMap();

/** Fill an element anew only if `facts` differ from last time, so that scrolling and clicks survive. The focus keeps its place. */
export function refill(element, facts, build) {
  const old = shownFor.get(element);
  if (old?.length === facts.length && facts.every((fact, at) => fact === old[at])) return;
  shownFor.set(element, facts);
  const controls = () => [...element.querySelectorAll("button:not([tabindex]), select")];
  const focused = !isPointing && element.contains(document.activeElement) ? controls().indexOf(document.activeElement) : null;
  fill(element, build());
  if (focused !== null) (controls()[focused] ?? controls().at(-1))?.focus({ preventScroll: true });
}
