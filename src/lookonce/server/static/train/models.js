// The models that were trained on this dataset.

import { counted, el, empty, fill, panel } from "../dom.js";
import { outOf100 } from "./words.js";

const OF_WHOLE_PICTURES = ["classify", "gesture", "posture"];

/** A path as one word for the server's shell, which is Windows' if it starts with a drive or a share. */
const quoted = (path) => (/^(\w:|\\)\\/.test(path) ? `"${path}"` : /^[\w./-]+$/.test(path) ? path : `'${path.replaceAll("'", "'\\''")}'`);

/** The ways to use a model. `size` is "" for the one that has just been trained, or "small". */
export function uses({ name, task, report }, size) {
  const key = encodeURIComponent(name);
  const link = (text, href, more = {}) => el("a", { class: `button ${size}`, href, ...more }, text);
  return el(
    "div",
    { class: "row" },
    link("Use live", `#live?model=${key}`, size ? {} : { class: "button primary" }),
    link("Propose labels", `#label?model=${key}&layer=${OF_WHOLE_PICTURES.includes(task) ? "class" : "shapes"}`),
    report && link("Report", `/train/models/${key}/report`, { target: "_blank" }),
  );
}

/** Its `follow` takes the list. */
export function models() {
  const list = el("div", { class: "models" });
  const view = panel("Models of this dataset", list);
  let shown;
  view.follow = (models) => {
    if (shown === (shown = JSON.stringify(models))) return;
    fill(list, models.length ? models.map(row) : empty("No model yet", "Each one that you train is kept here, to use live or to propose labels for the next pictures."));
  };
  return view;
}

function row(model) {
  const when = new Date(1000 * model.time).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
  const scoredOn = `Out of 100, on ${counted(model.scored_images, "held-out picture")}`;
  return el(
    "article",
    { "aria-label": model.name },
    el("div", { class: "grow" }, el("strong", { class: "clip" }, model.name), el("small", { class: "muted" }, `${model.title} · ${when}`)),
    model.score != null && el("div", { class: "score", title: scoredOn }, el("strong", { class: "number" }, outOf100(model.score)), el("small", { class: "muted" }, model.figure)),
    uses(model, "small"),
    el(
      "details",
      {},
      el("summary", { class: "muted" }, "Use it elsewhere"),
      el("p", {}, "Commands take its folder, ", el("code", {}, model.folder), ", or ", el("a", { href: `/train/models/${encodeURIComponent(model.name)}/onnx`, download: true }, "this one file"), "."),
      model.task === "detect" && el("p", {}, "For a page that runs it on a phone: ", el("code", {}, `lookonce export ${quoted(model.folder)} -o site/`)),
    ),
  );
}
