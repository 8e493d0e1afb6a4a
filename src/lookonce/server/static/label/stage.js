// The picture under a canvas: zooming, panning, and turning pointers into presses and drags on the picture.

import { el } from "../dom.js";
import { paint } from "./painting.js";
import { between, distance } from "./shapes.js";

const MOST_SCALE = 60;

export class Stage {
  view = { scale: 1, x: 0, y: 0 };
  /** While the space bar is held. */
  isPanning = false;
  #pointers = new Map();
  #gesture = null;
  #isFitted = true;

  /**
   * `hand.press(point, reach, event)` gives {move(point), drop(point), click(point), cancel()}, each if it has a use
   * for it. With no `move`, a drag pans. `hand.hover(point, reach)` gives a cursor, and `hand.scene()` what to paint.
   */
  constructor(hand) {
    this.hand = hand;
    this.holder = el("div", { class: "holder" });
    this.canvas = el("canvas", {
      role: "img",
      "aria-label": "The picture's labels",
      onpointerdown: (event) => this.#down(event),
      onpointermove: (event) => this.#move(event),
      onpointerup: (event) => this.#up(event),
      onpointercancel: (event) => (this.#pointers.delete(event.pointerId), this.cancel()),
      onpointerleave: () => (hand.hover(null), this.draw()),
      oncontextmenu: (event) => event.preventDefault(),
    });
    const wheel = (event) => {
      event.preventDefault();
      this.zoom(Math.exp(-event.deltaY * (event.deltaMode ? 0.05 : event.ctrlKey ? 0.01 : 0.002)), this.#spot(event));
    };
    this.canvas.addEventListener("wheel", wheel, { passive: false });
    // Or Chromium takes a quick stroke for a fling, and swallows the next tap to stop it.
    this.canvas.addEventListener("touchstart", (event) => event.preventDefault(), { passive: false });
    this.watcher = new ResizeObserver(() => (this.#isFitted ? this.fit() : this.draw()));
    this.watcher.observe(this.canvas);
  }

  get isDragging() {
    return Boolean(this.#gesture);
  }

  show(image, size) {
    if (image === this.image) return;
    Object.assign(this, { image, size });
    this.holder.replaceChildren(...(image ? [image] : []));
    this.cancel();
    this.fit();
  }

  get #room() {
    return [this.canvas.clientWidth, this.canvas.clientHeight];
  }

  get #fittingScale() {
    const margin = this.#room[0] < 500 ? 12 : 48;
    return Math.max(1e-4, Math.min(...this.#room.map((side, axis) => (side - margin) / this.size[axis])));
  }

  fit() {
    this.#isFitted = true;
    if (this.image) {
      const scale = this.#fittingScale;
      const [x, y] = this.#room.map((side, axis) => (side - scale * this.size[axis]) / 2);
      this.view = { scale, x, y };
    }
    this.draw();
  }

  zoom(factor, [x, y] = this.#room.map((side) => side / 2)) {
    if (!this.image) return;
    const scale = Math.min(Math.max(this.view.scale * factor, this.#fittingScale / 2), Math.max(MOST_SCALE, this.#fittingScale));
    const ratio = scale / this.view.scale;
    this.view = { scale, x: x - (x - this.view.x) * ratio, y: y - (y - this.view.y) * ratio };
    this.#pan([0, 0]);
  }

  /** Some of the picture always stays in sight. */
  #pan(step) {
    const { scale } = this.view;
    const [x, y] = [this.view.x, this.view.y].map((start, axis) => Math.min(Math.max(start + step[axis], 40 - scale * this.size[axis]), this.#room[axis] - 40));
    [this.view, this.#isFitted] = [{ scale, x, y }, false];
    this.draw();
  }

  draw() {
    this.frame ||= requestAnimationFrame(() => {
      this.frame = 0;
      const [context, { scale, x, y }] = [this.canvas.getContext("2d"), this.view];
      const [width, height] = this.#room.map((side) => Math.round(side * devicePixelRatio));
      if (width !== this.canvas.width || height !== this.canvas.height) Object.assign(this.canvas, { width, height });
      context.setTransform(devicePixelRatio, 0, 0, devicePixelRatio, 0, 0);
      context.clearRect(0, 0, ...this.#room);
      if (!this.image) return;
      const [across, down] = this.size.map((side) => `${side * scale}px`);
      Object.assign(this.image.style, { width: across, height: down, translate: `${x}px ${y}px`, imageRendering: scale > 6 && !this.#isFitted ? "pixelated" : "" });
      paint(context, this.view, this.hand.scene());
    });
  }

  cancel() {
    this.#gesture?.cancel?.();
    this.#gesture = null;
    this.draw();
  }

  #spot(event) {
    const { left, top } = this.canvas.getBoundingClientRect();
    return [event.clientX - left, event.clientY - top];
  }

  #point([x, y]) {
    return [(x - this.view.x) / this.view.scale, (y - this.view.y) / this.view.scale];
  }

  #reach(event) {
    return (event.pointerType === "touch" ? 20 : 8) / this.view.scale;
  }

  #down(event) {
    if (!this.image) return;
    document.activeElement?.blur();
    this.canvas.setPointerCapture(event.pointerId);
    const start = this.#spot(event);
    this.#pointers.set(event.pointerId, start);
    if (this.#pointers.size > 1) return this.cancel(); // a pinch
    const pans = this.isPanning || event.button === 1;
    this.#gesture = { start, ...(pans ? {} : this.hand.press(this.#point(start), this.#reach(event), event)) };
  }

  #move(event) {
    if (!this.image) return;
    const [spot, last, gesture] = [this.#spot(event), this.#pointers.get(event.pointerId), this.#gesture];
    if (!last) {
      this.canvas.style.cursor = this.isPanning ? "grab" : this.hand.hover(this.#point(spot), this.#reach(event));
      return this.draw();
    }
    const other = [...this.#pointers].find(([id]) => id !== event.pointerId)?.[1];
    this.#pointers.set(event.pointerId, spot);
    if (other) {
      this.#pan([(spot[0] - last[0]) / 2, (spot[1] - last[1]) / 2]);
      this.zoom(distance(spot, other) / (distance(last, other) || 1), between(spot, other));
    } else if (gesture && (gesture.hasMoved ||= distance(spot, gesture.start) > (event.pointerType === "touch" ? 8 : 3))) {
      if (gesture.move) gesture.move(this.#point(spot));
      else this.#pan([spot[0] - last[0], spot[1] - last[1]]);
      this.draw();
    }
  }

  #up(event) {
    const gesture = this.#gesture;
    this.#pointers.delete(event.pointerId);
    this.#gesture = null;
    (gesture?.hasMoved ? gesture.drop : gesture?.click)?.(this.#point(this.#spot(event)));
    this.draw();
  }
}
