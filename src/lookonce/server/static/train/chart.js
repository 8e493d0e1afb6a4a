// A curve over the share of a run that is done.

import { el, fill, svg } from "../dom.js";

/** The least of 1, 2, 4, 6, 8 or 10 times a power of ten that is at least `value`. */
function roundedUp(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return power * [1, 2, 4, 6, 8, 10].find((step) => step * power >= value * 0.9999);
}

/** Its `set` takes [share, value] pairs. With `top`, the scale is fixed and each point is marked. */
export function chart({ title, hint, top, waiting, headline }) {
  const [name, latest] = [el("strong"), el("span", { class: "latest number" })];
  const [ticks, plot, time] = ["ticks", "plot", "time"].map((kind) => el("div", { class: kind }));
  const figure = el(
    "figure",
    { class: "chart" },
    el("figcaption", {}, el("span", { class: "grow" }, name, el("small", { class: "muted" }, hint)), latest),
    el("div", { class: "axes muted number" }, ticks, plot, time),
  );
  figure.set = (points, end, label = title) => {
    // The first steps' losses would flatten the rest.
    const most = top ?? roundedUp(Math.max(1e-6, ...points.slice(Math.floor(points.length / 25)).map(([, value]) => value)));
    const placed = points.map(([share, value]) => [100 * share, 100 - 100 * Math.min(1, value / most)]);
    const path = placed.map((point) => point.join(",")).join(" ");
    const dot = ([x, y]) => el("i", { style: { left: `${x}%`, top: `${y}%` } });
    name.textContent = label;
    latest.textContent = points.length ? headline(points.map(([, value]) => value)) : "";
    fill(ticks, [1, 0.5, 0].map((share) => el("span", {}, points.length || top ? +(most * share).toPrecision(3) : "")));
    fill(time, el("span", {}, "start"), el("span", {}, end));
    fill(
      plot,
      svg(
        "svg",
        { viewBox: "0 0 100 100", preserveAspectRatio: "none", role: "img", "aria-label": `${label}: ${points.length} points` },
        svg("path", { class: "grid", d: "M0 0H100M0 50H100M0 100H100" }),
        placed.length > 1 && svg("polygon", { points: `${placed[0][0]},100 ${path} ${placed.at(-1)[0]},100` }),
        svg("polyline", { points: path }),
      ),
      (top ? placed : placed.slice(-1)).map(dot),
      !points.length && el("p", {}, waiting),
    );
  };
  return figure;
}
