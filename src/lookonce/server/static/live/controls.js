// The choice of model, and its options.

import { el, fill, panel, percent, slider } from "../dom.js";
import { modelOptions } from "../models.js";

export class Controls {
  /** What is sent to the server. Null is the model's own value. */
  options = {};

  #models = [];
  #select;
  #note = el("small");
  #sliders;
  #checks;

  constructor(onmodel, onchange) {
    const set = (name) => (value) => {
      this.options = { ...this.options, [name]: value };
      onchange();
    };
    const check = (name, title, hint) =>
      el("label", { class: "check", title: hint }, el("input", { type: "checkbox", onchange: (event) => set(name)(event.target.checked) }), title);
    const share = { min: 0, max: 1, step: 0.01, format: percent };
    this.point = (point) => set("click")(point.join());
    this.#select = el("select", { "aria-label": "Model", onchange: onmodel });
    this.#sliders = {
      threshold: slider("Threshold", { ...share, min: 0.01, oninput: set("threshold") }),
      iou: slider("Overlap", { ...share, oninput: set("iou") }),
      size: slider("Input size", { format: (size) => `${size} px`, oninput: set("size") }),
    };
    this.#sliders.threshold.title = "The least score that counts as found";
    this.#sliders.iou.title = "Two boxes that overlap by more than this are one thing";
    this.#sliders.size.title = "A larger input finds smaller things, more slowly";
    this.#checks = {
      stages: check("stages", "Show the stages", "The detector's candidates, what passes the threshold, and what suppression leaves"),
      masks: check("masks", "Body masks"),
      mirrored: check("mirrored", "The file is a mirror image", "As some selfie cameras save. Left and right are then those of the real scene."),
    };
    const choice = el("div", { class: "field" }, this.#select, this.#note);
    this.element = panel("Model", choice, Object.values(this.#sliders), Object.values(this.#checks));
    this.wait();
  }

  /** The server's entry for the chosen model. */
  get model() {
    return this.#models.find(({ name }) => name === this.#select.value);
  }

  /** False if there is no model of the `wanted` name. */
  list(models, wanted) {
    this.#models = models;
    fill(this.#select, modelOptions(models));
    const known = models.some(({ name }) => name === wanted);
    this.#select.value = known ? wanted : (models.find(({ group }) => group === "own") ?? models[0]).name;
    return known;
  }

  /** Until the model is loaded, nothing is known of its options. */
  wait() {
    for (const each of Object.values(this.#sliders)) each.set({ refused: " " });
    for (const each of Object.values(this.#checks)) each.hidden = true;
    this.#note.textContent = "";
  }

  /** Show a model's own values, or with `keep` those that the user has set. */
  fit({ model, task, classes, threshold, iou, size, sizes, stages, points, refused }, { keep, source }) {
    const isFile = source.kind !== "camera";
    const click = points ? source.size.map((side) => side / 2).join() : null;
    const kept = keep ? this.options : { stages: stages && this.options.stages, mirrored: this.options.mirrored };
    const options = (this.options = { ...kept, click, mirrored: isFile && Boolean(kept.mirrored), stages: Boolean(kept.stages) });
    this.#note.textContent = `${model}: ${points ? "click on a thing" : classes.length > 3 ? `${classes.length} classes` : classes.join(", ")}`;
    this.#sliders.threshold.set({ min: Math.min(0.01, threshold), value: options.threshold ?? threshold });
    this.#sliders.iou.set({ value: options.iou ?? iou ?? 1, refused: refused.iou });
    const range = sizes ? { min: sizes.least, max: Math.max(size, Math.min(sizes.most, 2048)), step: sizes.step } : {};
    this.#sliders.size.set({ ...range, value: options.size ?? size, refused: refused.size });
    for (const [name, shown] of Object.entries({ stages, masks: ["pose", "people"].includes(task), mirrored: isFile })) {
      this.#checks[name].hidden = !shown;
      this.#checks[name].firstChild.checked = Boolean(options[name]);
    }
  }
}
