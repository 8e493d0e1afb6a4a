// The panel that has a model propose labels, for this picture or for all that are not yet seen.

import { del, get, getPatiently, post } from "../api.js";
import { counted, el, fill, panel, percent, slider, toast } from "../dom.js";
import { modelOptions } from "../models.js";
import { dialog } from "./dialogs.js";
import { button, refill } from "./parts.js";
import { filtered, overlap } from "./shapes.js";

/** A proposal that overlaps a label of its class by this much is that label again. */
const SAME = 0.6;
/** For a ready-made model. One of the user's starts at the threshold that training found for it. */
const THRESHOLD = 0.4;
const isOutliner = ({ name }) => /(^|-)sam(-|$)/.test(name);

export function proposalsPanel(session, editor, wanted, signal) {
  const isClass = session.layer === "class";
  const memory = `label.model.${session.layer}`;
  let [isAsking, isMoved, own, fitting] = [false, false, [], null];
  if (wanted) sessionStorage.setItem(memory, wanted);
  const model = el("select", { "aria-label": "Model", onchange: () => (sessionStorage.setItem(memory, model.value), (isMoved = false), (fitting = fit())) }, el("option", {}, "Listing the models…"));
  const outliner = el("select", { onchange: () => editor.set({ outliner: outliner.value }) });
  const outlining = el("label", { class: "field" }, el("span", {}, "Model that outlines"), outliner);
  const least = slider("Threshold", { min: 0.01, max: 1, step: 0.01, value: THRESHOLD, format: percent, oninput: () => (isMoved = true) });
  Object.assign(least, { hidden: isClass, title: "The least score that is proposed" }); // a classifier gives its best guess
  const [ownClasses, onlyBoxes] = [el("input", { type: "checkbox", checked: session.listed.length > 0 }), el("input", { type: "checkbox" })];
  const [actions, progress] = [el("div", { class: "row" }), el("div", { class: "stack progress" })];
  const wishes = () => ({ model: model.value, threshold: isClass ? undefined : least.querySelector("input").valueAsNumber, own_classes: ownClasses.checked, only_boxes: onlyBoxes.checked });

  // Listing the models takes the server a moment, so the first picture goes ahead.
  const shown = new Promise((resolve) => session.addEventListener("change", () => session.shown && resolve(), { signal }));
  fitting = shown.then(() => getPatiently("/models", { signal })).then(({ models }) => {
    const offered = models.filter((one) => one.group === "own" || (!isOutliner(one) && (one.task === "classify") === isClass));
    own = models.filter((one) => one.group === "own").map((one) => one.name);
    fill(model, modelOptions(offered));
    fill(outliner, modelOptions(models.filter((one) => one.group !== "own" && isOutliner(one))));
    model.value = [sessionStorage.getItem(memory), own.at(-1), offered[0].name].find((name) => offered.some((one) => one.name === name));
    return fit();
  });

  async function fit() {
    const name = model.value;
    const traits = own.includes(name) ? await get(`/models/${encodeURIComponent(name)}`).catch(() => null) : null; // proposing says what is wrong
    if (name === model.value && !isMoved) least.set({ value: traits?.threshold ?? THRESHOLD });
  }

  async function propose() {
    const sheet = session.editable;
    if (!sheet || isAsking) return;
    isAsking = true;
    update();
    try {
      await fitting;
      const answer = await post(session.path("proposals", { name: sheet.name }), wishes());
      session.takeClasses(answer);
      const labels = filtered(sheet.rows, (row) => !row.proposed);
      const rows = answer.rows.filter((row) => !labels.some((label) => label.name === row.name && overlap(label, row) > SAME));
      if (rows.length && !sheet.conflict) sheet.change(isClass ? [...rows, ...labels] : [...labels, ...rows]);
      else if (answer.found && !answer.rows.length) toast("What the model found is in none of your classes.");
      else toast(answer.found ? "The model found nothing new." : `The model found nothing.${isClass ? "" : " A lower threshold finds more."}`);
    } finally {
      isAsking = false;
      update();
    }
  }

  async function start(body) {
    session.batch = (await post(session.path("batch"), body)).batch;
    session.changed();
  }

  function confirmed(job, title, text, answer) {
    return button(`${title}…`, () => dialog(`${title}?`, el("p", {}, text), [{ text: answer, run: () => start({ job }) }]), "quiet small muted");
  }

  function update() {
    const { batch } = session;
    const [unseen, waiting] = ["unseen", "proposed"].map((wanted) => session.states.filter((state) => state === wanted).length);
    const isIdle = session.complete && !batch?.running;
    outlining.hidden = isClass || editor.tool !== "outline";
    refill(actions, [isAsking, isIdle && unseen, isIdle && waiting > 0], () => [
      button(isAsking ? "Looking…" : "This picture", propose, "grow", { disabled: isAsking, title: "Propose labels for this picture (G)" }),
      button("All unseen", () => fitting.then(() => start({ job: "propose", ...wishes() })), "grow", { disabled: !unseen || !isIdle, title: "Propose labels for every picture that is not yet seen" }),
      isIdle && waiting > 0 && confirmed("drop", "Drop waiting proposals", "Pictures that have nothing but proposals become unseen again, ready for another model.", "Drop them"),
      isIdle && unseen > 0 && !isClass && confirmed("empty", "Mark all unseen as empty", `${counted(unseen, "picture")} will count as showing nothing, and training will use them as background.`, "Mark as empty"),
    ]);
    refill(progress, [batch?.running, batch?.error, batch?.skipped], () => [
      batch?.running && el("div", { class: "row" }, el("span", { class: "grow number muted", role: "status" }), button("Stop", () => del("/label/batch"), "small")),
      batch?.running && el("progress", { "aria-label": "Done" }),
      batch?.error && el("p", { class: "note warn" }, batch.skipped ? `${counted(batch.skipped, "picture")} passed over. ` : "", batch.error),
    ]);
    if (batch?.running) {
      progress.querySelector("span").textContent = `${batch.done.toLocaleString()} of ${counted(batch.total, "picture")}`;
      Object.assign(progress.querySelector("progress"), { max: batch.total || 1, value: batch.done });
    }
  }

  const checks = el("div", { class: "row checks" }, el("label", { class: "check" }, ownClasses, "Only my classes"), !isClass && el("label", { class: "check" }, onlyBoxes, "Only boxes"));
  return { element: panel("Let a model propose", outlining, model, least, checks, actions, progress), update, propose };
}
