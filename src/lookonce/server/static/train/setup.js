// What there is to learn from, and the choices for a new run.

import { counted, el, fill, panel } from "../dom.js";
import { duration, FEW } from "./words.js";

const MINUTES = [1, 5, 15, 60];
export const MATERIAL = "What there is to learn from";

/** `start` gets {task, minutes}. Gives the two panels, and `follow`, which takes the latest run. */
export function setup({ tasks, obstacle, install }, start) {
  const installing = install && el("p", { class: "note warn" }, "Training needs torch. Install it with ", el("code", {}, install), ", then reload this page.");
  if (obstacle) {
    const label = el("a", { class: "button primary", href: "#label" }, "Label pictures");
    const parts = [el("strong", {}, "There is nothing to learn from yet"), el("p", { class: "muted cause" }, obstacle), label, installing];
    return { material: panel(MATERIAL, parts), choices: null, follow() {} };
  }

  const material = el("div", { class: "stack" });
  const minutes = el("input", { type: "number", min: 0.05, max: 10080, step: "any", required: true, "aria-label": "Minutes", oninput: mark });
  const presets = MINUTES.map((value) => el("button", { type: "button", onclick: () => setMinutes(value) }, duration(60 * value)));
  const radios = tasks.map((offer) => el("input", { type: "radio", name: "task", value: offer.task, onchange: () => choose(offer) }));
  const choice = ({ title, about }, at) => el("label", { class: "choice" }, radios[at], el("span", {}, el("strong", {}, title), el("small", { class: "muted" }, about)));
  const fields = el(
    "fieldset",
    { class: "stack" },
    el("div", { class: "choices", role: "radiogroup", "aria-label": "What the model gives" }, tasks.map(choice)),
    el(
      "div",
      { class: "field" },
      el("span", {}, "Time"),
      el("div", { class: "row" }, el("div", { class: "segments grow" }, presets), minutes, el("span", { class: "muted" }, "min")),
      el("small", {}, "A minute shows whether it learns. Longer is nearly always better."),
    ),
    installing,
    el("button", { class: "button primary", disabled: Boolean(install) }, "Start training"),
  );
  let chosen;

  function mark() {
    presets.forEach((button, at) => (button.ariaPressed = String(MINUTES[at] === minutes.valueAsNumber)));
  }

  function setMinutes(value) {
    minutes.value = value;
    mark();
  }

  function choose(offer) {
    if (!chosen || minutes.valueAsNumber === chosen.minutes) setMinutes(offer.minutes);
    chosen = offer;
    radios[tasks.indexOf(offer)].checked = true;
    fill(material, described(offer));
  }

  function follow(run) {
    const offer = tasks.find(({ task }) => task === run?.task);
    if (offer && run.going && !fields.disabled) {
      choose(offer);
      setMinutes(run.minutes);
    }
    fields.disabled = Boolean(run?.going);
  }

  choose(tasks[0]);
  const onsubmit = (event) => (event.preventDefault(), start({ task: chosen.task, minutes: minutes.valueAsNumber }));
  return { material: panel(MATERIAL, material), choices: panel("A new model", el("form", { onsubmit }, fields)), follow };
}

function described({ pictures, labelled, labels, class_count: classCount, classes, left_out: leftOut }) {
  const figure = (count, thing, things) => el("div", {}, el("strong", { class: "number" }, count.toLocaleString()), el("span", { class: "muted" }, count === 1 ? thing : things));
  const bar = ({ name, count }) =>
    el(
      "li",
      { style: { "--share": `${(100 * count) / (classes[0].count || 1)}%` } },
      el("span", { class: "clip", title: name }, name),
      count != null && [el("span", { class: "bar" }), el("span", { class: "muted number" }, count.toLocaleString())],
    );
  return [
    el("div", { class: "figures" }, figure(pictures, "picture", "pictures"), labels && figure(labels, "label", "labels"), figure(classCount, "class", "classes")),
    el("ul", { class: "classes" }, classes.map(bar)),
    classCount > classes.length && el("p", { class: "muted" }, `and ${counted(classCount - classes.length, "rarer class", "rarer classes")}`),
    leftOut.map((text) => el("p", { class: "muted" }, `${text}. `, el("a", { href: "#label" }, "Label"))),
    labelled < FEW && el("p", { class: "note warn" }, `${counted(labelled, "labelled picture")} will give a rough model and an unsure score. Its proposals can still speed up labelling more.`),
  ];
}
