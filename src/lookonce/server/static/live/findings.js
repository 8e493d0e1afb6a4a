// What was found, in words and bars: counts by class, each subject's readings, and a face's blendshapes.

import { el, fill, panel, percent } from "../dom.js";
import { classColour, colourOf, isWholePicture } from "../overlay.js";

const MOST_SUBJECTS = 8;
/** The keys of a row that are not readings. */
const POSITIONS = ["name", "score", "box", "id", "owner", "side"];
const DEGREES = ["yaw", "pitch", "roll"];

export class Findings {
  #counts = el("div", { class: "counts" });
  #subjects = el("div", { class: "stack" });
  #bars = el("div", { class: "bars" });
  #readingsPanel = panel("Readings", this.#subjects);
  #facePanel = panel("Blendshapes", this.#bars);
  #counted = null;
  elements = [panel("Found", this.#counts), this.#readingsPanel, this.#facePanel];

  constructor() {
    this.show(null);
  }

  show(line) {
    const rows = line?.found ?? [];
    this.#count(line, rows);
    const subjects = rows.map((row) => [row, readings(row)]).filter(([, pairs]) => pairs.length);
    this.#readingsPanel.hidden = !subjects.length;
    fill(this.#subjects, subjects.slice(0, MOST_SUBJECTS).map(([row, pairs]) => subject(line, row, pairs)));
    if (subjects.length > MOST_SUBJECTS) this.#subjects.append(el("p", { class: "muted" }, `and ${subjects.length - MOST_SUBJECTS} more`));
    this.#blendshapes(rows.find((row) => row.blendshapes)?.blendshapes);
  }

  /** A classifier's rows are guesses, so they have scores in place of counts. */
  #count(line, rows) {
    const counts = new Map();
    for (const { name } of rows) counts.set(name, (counts.get(name) ?? 0) + 1);
    const guesses = rows.length && rows.every((row) => isWholePicture(line, row));
    const entries = guesses
      ? rows.slice(0, 10).map(({ name, score }) => [name, percent(score)])
      : [...counts].sort(([a], [b]) => a.localeCompare(b));
    const byClass = !guesses && rows.every((row) => colourOf(line, row) === classColour(row.name) && row.id == null);
    if (this.#counted === (this.#counted = JSON.stringify(line && [byClass, entries]))) return;
    const chip = ([name, value]) =>
      el("span", { class: "chip" }, byClass && swatch(classColour(name)), el("span", { class: "clip" }, name), el("b", {}, `${value}`));
    fill(this.#counts, entries.length ? entries.map(chip) : el("span", { class: "muted" }, line ? "Nothing. A lower threshold finds more." : "No result yet."));
  }

  #blendshapes(values) {
    this.#facePanel.hidden = !values;
    const entries = Object.entries(values ?? {}).filter(([name]) => name !== "_neutral");
    if (values && this.#bars.childElementCount !== entries.length) {
      fill(this.#bars, entries.map(([name]) => el("div", { class: "bar clip", title: name }, el("i"), el("span", {}, name))));
    }
    entries.forEach(([, value], at) => (this.#bars.children[at].firstChild.style.width = percent(value)));
  }
}

const swatch = (colour) => el("i", { class: "swatch", style: { "--colour": colour } });
const words = (name) => name.replaceAll("_", " ");

function readings(row) {
  const spelt = (key, value) =>
    typeof value === "boolean" ? (value ? "yes" : "no")
    : typeof value === "string" ? words(value)
    : DEGREES.includes(key) ? `${Math.round(value)}°`
    : `${Math.round(value * 100) / 100}`;
  const plain = Object.entries(row).filter(([key, value]) => !POSITIONS.includes(key) && typeof value !== "object");
  const angles = Object.entries(row.angles ?? {}).filter(([, value]) => value !== null);
  return [...plain.map(([key, value]) => [words(key), spelt(key, value)]), ...angles.map(([key, value]) => [words(key), `${Math.round(value)}°`])];
}

function subject(line, row, pairs) {
  const title = [row.side, row.name, row.id != null && `#${row.id}`].filter(Boolean).join(" ");
  const pair = ([name, value]) => el("div", { class: (name + value).length > 18 && "long" }, el("dt", {}, name), el("dd", {}, value));
  const list = el("dl", {}, pairs.map(pair));
  return el("div", { class: "subject" }, el("h3", { class: "row" }, swatch(colourOf(line, row)), title), list);
}
