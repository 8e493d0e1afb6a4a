// The picture with its result drawn on it, and what is said in its place when there is none.

import { el, fill } from "../dom.js";
import { classColour, drawResult } from "../overlay.js";

export class Viewer {
  /** Shown as in a mirror. */
  flip = false;
  /** Which of a detector's stages to show: "candidates", "passed" or "kept". */
  stage = "kept";

  #canvas = el("canvas", { role: "img", "aria-label": "The picture, with what was found in it" });
  #context = this.#canvas.getContext("2d", { alpha: false });
  #message = el("div", { class: "message", hidden: true });
  #working = el("span", { class: "spinner working", hidden: true });
  #room = { width: 0, height: 0 };
  #picture = null;
  #line = null;

  /** `onpoint([x, y])` gets a click, in the source's pixels. */
  constructor(onpoint) {
    this.element = el("div", { class: "stage" }, this.#canvas, this.#working, this.#message);
    this.#canvas.hidden = true;
    this.#canvas.onclick = ({ offsetX, offsetY }) => {
      const [x, y] = [offsetX / this.#canvas.clientWidth, offsetY / this.#canvas.clientHeight];
      if (this.#line) onpoint([(this.flip ? 1 - x : x) * this.#line.width, y * this.#line.height].map(Math.round));
    };
    new ResizeObserver(([{ contentRect }]) => ((this.#room = contentRect), this.draw())).observe(this.element);
  }

  show(picture, line) {
    if (picture !== this.#picture) this.#picture?.close?.();
    [this.#picture, this.#line] = [picture, line];
    this.#message.hidden = true;
    this.busy(picture !== null && line === null);
    this.draw();
  }

  busy(is) {
    if (this.#working.hidden === is) this.#working.hidden = !is;
  }

  /** In front of the picture, which loses its result. */
  say(...children) {
    this.show(this.#picture, null);
    this.busy(false);
    fill(this.#message, children).hidden = false;
  }

  draw() {
    const [canvas, context, picture, line] = [this.#canvas, this.#context, this.#picture, this.#line];
    if (canvas.hidden !== !picture) canvas.hidden = !picture;
    if (!picture || !this.#room.width) return;
    const fit = Math.min(this.#room.width / picture.width, this.#room.height / picture.height);
    const sharpness = Math.min(devicePixelRatio, 2);
    const [width, height] = [picture.width, picture.height].map((side) => Math.max(1, Math.round(side * fit * sharpness)));
    if (canvas.width !== width || canvas.height !== height) {
      Object.assign(canvas, { width, height });
      Object.assign(canvas.style, { width: `${width / sharpness}px`, height: `${height / sharpness}px` });
      this.element.style.setProperty("--shape", picture.width / picture.height);
    }
    context.imageSmoothingQuality = width < picture.width / 2 ? "high" : "low";
    context.setTransform(this.flip ? -1 : 1, 0, 0, 1, this.flip ? width : 0, 0);
    context.drawImage(picture, 0, 0, width, height);
    context.resetTransform();
    if (!line) return;
    const options = { flip: this.flip, unit: sharpness * Math.min(1.15, Math.max(0.8, Math.sqrt(width * height) / sharpness / 700)) };
    if (line.stages && this.stage !== "kept") this.#drawStage(line, options);
    else drawResult(context, line, options);
  }

  /** Candidates under the threshold are faint and white. */
  #drawStage(line, options) {
    const { best, passed } = line.stages;
    const boxes = (found, alpha, colour) => {
      this.#context.globalAlpha = alpha;
      drawResult(this.#context, { ...line, skeletons: {}, found }, { ...options, unit: options.unit * 0.6, labels: false, colour });
    };
    if (this.stage === "candidates") boxes(best.slice(passed), 0.4, () => "#fff");
    boxes(best.slice(0, passed), 1, (_, row) => classColour(row.name));
  }
}
