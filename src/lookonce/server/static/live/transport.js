// The bar under the picture: play and pause, the source's name, and how fast it goes.

import { el, fill, icon } from "../dom.js";

const ICONS = {
  Play: "M8 5v14l11-7z",
  Pause: "M9 5v14M15 5v14",
  "Start again": "M4 12a8 8 0 1 0 2.6-5.9L4 8.5M4 4v4.5h4.5",
  "Mirror the view": "M12 3v18M8 7l-5 10h5zM16 7l5 10h-5z",
  "Next camera": "M4 11a8 8 0 0 1 14-4.5L20 9M20 4v5h-5M20 13a8 8 0 0 1-14 4.5L4 15M4 20v-5h5",
};
/** The frame rate is the mean over about so long. */
const SPAN_MS = 1500;

export class Transport {
  #buttons = el("div", { class: "row buttons" });
  #name = el("span", { class: "clip name" });
  #bar = el("progress", { class: "grow", hidden: true, "aria-label": "Played" });
  #pace = el("span", { class: "muted number pace" });
  #times = [];
  element = el("div", { class: "transport" }, this.#buttons, this.#name, this.#bar, this.#pace);

  /** `on` has toggle, restart, mirror and turn. */
  fit(source, on) {
    const button = (title, onclick, pressed) =>
      el("button", { class: "button quiet", title, "aria-label": title, "aria-pressed": pressed?.toString(), onclick }, icon(ICONS[title]));
    const { kind, playing, ended } = source;
    const focused = [...this.#buttons.children].indexOf(document.activeElement);
    fill(
      this.#buttons,
      kind !== "photo" && button(playing ? "Pause" : "Play", ended ? on.restart : on.toggle),
      kind === "video" && button("Start again", on.restart),
      kind === "camera" && button("Mirror the view", on.mirror, source.mirror),
      source.count > 1 && button("Next camera", on.turn),
    );
    this.#buttons.children[focused]?.focus();
    this.#name.textContent = kind === "camera" ? "" : source.name;
    this.#bar.hidden = !(kind === "video" && source.frames);
    this.#times = [];
  }

  tick() {
    const now = performance.now();
    this.#times.push(now);
    while (this.#times.length > 2 && this.#times[0] < now - SPAN_MS) this.#times.shift();
  }

  show(source, line) {
    if (!line) return void (this.#pace.textContent = "");
    if (source.frames) this.#bar.value = (line.frame + 1) / source.frames;
    const rate = (1000 * (this.#times.length - 1)) / (this.#times.at(-1) - this.#times[0]);
    const pace = source.playing && rate > 0 ? `${rate.toFixed(rate < 10 ? 1 : 0)} fps` : source.kind === "video" && `frame ${line.frame}`;
    fill(this.#pace, pace && `${pace} · `, `${Math.round(line.ms)} ms`, el("span", { class: "hint" }, ` · ${line.width} × ${line.height}`));
  }
}
