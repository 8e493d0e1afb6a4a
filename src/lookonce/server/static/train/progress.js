// The latest run: how far it is, its curves, and how it ended.

import { counted, el, fill, panel } from "../dom.js";
import { chart } from "./chart.js";
import { uses } from "./models.js";
import { duration, FEW, outOf100 } from "./words.js";

const TITLES = {
  preparing: "Checking the pictures and getting ready",
  learning: "Learning",
  stopping: "Stopping, and keeping the best model so far",
  finished: "Training has finished",
  stopped: "Training was stopped",
  failed: "Training did not work",
};

/** Its `follow` takes the latest run, and that run's model once there is one. */
export function progress(stop) {
  const [title, timing, bar] = [el("h3", { role: "status" }), el("p", { class: "muted number" }), el("progress", { "aria-label": "Done" })];
  const [spinner, outcome, notes] = [el("span", { class: "spinner" }), el("div", { class: "stack" }), el("details", { class: "note warn" })];
  const button = el("button", { class: "button danger", onclick: stop, title: "The best model so far is kept" }, "Stop");
  const loss = chart({ title: "Loss", hint: "On the pictures it learns from. Lower is better.", waiting: "No steps yet", headline: (values) => values.at(-1).toPrecision(3) });
  const score = chart({ title: "Score", hint: "On held-out pictures. The highest is kept.", waiting: "Not scored yet", top: 100, headline: (values) => Math.max(...values).toFixed(1) });
  const charts = el("div", { class: "charts" }, loss, score);
  const view = panel(null, el("div", { class: "heading" }, spinner, el("div", { class: "grow" }, title, timing), button), bar, outcome, charts, notes);
  view.classList.add("run");
  let shown;

  view.follow = (run, model) => {
    view.hidden = !run;
    if (!run) return;
    const left = 60 * run.minutes - run.seconds;
    const passes = run.epochs > 0 && `${counted(+run.epochs.toFixed(1), "pass", "passes")} over the pictures`;
    const time = !run.going ? `It ran for ${duration(run.seconds)}` : run.state === "stopping" ? null : left >= 1 ? `${duration(left)} left` : "Taking a little longer";
    timing.textContent = [time, passes].filter(Boolean).join(" · ");
    spinner.hidden = bar.hidden = button.hidden = !run.going;
    button.disabled = run.state === "stopping";
    bar.value = run.done;
    charts.hidden = !run.going && !run.losses.length;
    loss.set(run.losses, duration(60 * run.minutes));
    const isNew = model?.score != null && !run.scores.some(([, value]) => value === model.score); // stopping scores it once more
    const scores = isNew ? [...run.scores, [run.done, model.score]] : run.scores;
    score.set(scores.map(([done, value]) => [done, 100 * value]), duration(60 * run.minutes), run.figure ? `Score (${run.figure})` : "Score");
    if (shown === (shown = JSON.stringify([run.state, run.notes, model]))) return; // text that is being read stays
    title.textContent = TITLES[run.state];
    const summary = el("summary", {}, `${counted(run.notes.length, "warning")} from this run`);
    fill(notes, summary, run.notes.map((note) => el("p", {}, note))).hidden = !run.notes.length;
    fill(
      outcome,
      run.error && el("p", { class: "note bad cause", role: "alert" }, run.error),
      model && result(model),
      run.state === "stopped" && !model && el("p", { class: "note" }, "It had not begun to learn, so there is no model."),
    ).hidden = run.going;
  };
  return view;
}

function result(model) {
  const scored = model.score != null && ` scores ${outOf100(model.score)} out of 100 on ${counted(model.scored_images, "held-out picture")}`;
  const doubt = scored && (model.scored_images < FEW ? ", which is too few to be sure." : ".");
  return el("div", { class: "result" }, el("p", { class: "grow" }, el("strong", {}, model.name), scored, doubt), uses(model, ""));
}
