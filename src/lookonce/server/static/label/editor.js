// The tools: what a press on the picture does, and the changes that keys and buttons ask for.

import { post } from "../api.js";
import { toast } from "../dom.js";
import { askClass, askSkeleton } from "./dialogs.js";
import { pathsOf } from "./painting.js";
import * as shapes from "./shapes.js";
import { Stage } from "./stage.js";

const probe = new OffscreenCanvas(1, 1).getContext("2d");

export class Editor {
  tool = "box";
  /** The key of the class that new rows get. */
  current = null;
  /** The place of the selected row, and the landmark or corner of it that was last touched. */
  selected = null;
  part = null;
  /** Unfinished work: a polygon's corners, the landmark to place next, and the clicks that describe an outline. */
  trail = null;
  placing = null;
  marks = null;
  outliner = "sam";
  showsLabels = true;
  #draft = null;
  #rows = null;

  constructor(session) {
    this.session = session;
    this.stage = new Stage(this);
    session.isBusy = () => this.stage.isDragging || Boolean(this.trail || this.marks?.isAsking);
  }

  get sheet() {
    return this.session.editable;
  }

  get row() {
    return this.sheet?.rows[this.selected];
  }

  get #size() {
    return this.session.shown.size;
  }

  /** Follow the session. Rows that changed by any other hand, as by undo, end what was being done to them. */
  follow() {
    const { sheet, image, size } = this.session.shown ?? {};
    if (sheet?.rows !== this.#rows) {
      if (image !== this.stage.image) this.trail = null;
      if (image !== this.stage.image || sheet?.rows.length !== this.#rows?.length) this.selected = null;
      Object.assign(this, { part: null, placing: null, marks: null, hovered: null });
      this.#rows = sheet?.rows;
      this.stage.cancel();
    }
    if (!this.session.classes.get(this.current)?.listed) this.current = this.session.listed[0]?.key ?? null;
    this.stage.show(image, size);
    this.stage.draw();
  }

  set(changes) {
    Object.assign(this, changes);
    this.session.changed();
  }

  select(selected) {
    this.set({ selected, part: null, placing: null, marks: null });
  }

  use(tool) {
    this.set({ tool, trail: null, placing: null, marks: null });
    if (tool === "points" && this.row && !this.row.points) this.place(0);
  }

  /** Put a row at a place, or at the end. */
  #put(row, at = this.sheet.rows.length) {
    const rows = this.sheet.rows.toSpliced(at, 1, row);
    this.selected = at;
    if (JSON.stringify(rows) === JSON.stringify(this.sheet.rows)) return this.set({});
    this.#rows = rows;
    this.sheet.change(rows);
  }

  /** The class for a new row, which is asked for if there is none. Null if the user gave none, or turned the page. */
  async #someClass() {
    const sheet = this.sheet;
    const key = this.current ?? (await askClass(this.session));
    return sheet && sheet === this.sheet ? key : null;
  }

  async #add(shape) {
    const name = await this.#someClass();
    if (name != null) this.#put({ name, ...shape });
  }

  #inside(point) {
    return point.map((value, axis) => Math.round(Math.min(Math.max(value, 0), this.#size[axis]) * 100) / 100);
  }

  get #handles() {
    const row = this.#draft?.at === this.selected ? this.#draft.row : this.row;
    return row && this.showsLabels && !this.marks && this.session.layer === "shapes" ? shapes.handlesOf(row, this.stage.view.scale, this.tool === "oriented") : [];
  }

  #handleAt(point, reach) {
    const near = this.trail || this.placing ? [] : this.#handles.filter(({ at }) => shapes.distance(at, point) <= reach);
    return near.sort((a, b) => shapes.distance(a.at, point) - shapes.distance(b.at, point))[0];
  }

  /** The place of the smallest row at a point. */
  #rowAt(point, reach) {
    const rows = this.showsLabels ? this.sheet.rows : [];
    const isNear = ({ box }) => point.every((value, axis) => value > box[axis] - reach && value < box[axis + 2] + reach);
    const hit = rows.filter((row) => isNear(row) && (probe.isPointInPath(pathsOf(row).area, ...point) || (!row.mask && shapes.distanceTo(row, point) < reach / 2)));
    return hit.length ? rows.indexOf(hit.sort((a, b) => shapes.areaOf(a) - shapes.areaOf(b))[0]) : null;
  }

  #isOnEdge(point, reach) {
    return this.row && !this.row.mask && shapes.distanceTo(this.row, point) < reach / 2;
  }

  hover(point, reach) {
    [this.pointer, this.hovered] = [point, null];
    if (!point || !this.sheet || this.session.layer === "class") return "grab";
    if (this.#handleAt(point, reach)) return "pointer";
    if (this.tool === "select") return (this.hovered = this.#rowAt(point, reach)) == null ? "grab" : "move";
    return ["box", "oriented"].includes(this.tool) && this.#isOnEdge(point, reach) ? "move" : "crosshair";
  }

  press(point, reach, event) {
    if (!this.sheet || this.session.layer === "class") return {};
    const [handle, isOther] = [this.#handleAt(point, reach), event.button === 2 || event.altKey || event.shiftKey];
    const pick = () => this.select(this.#rowAt(point, reach));
    if (handle) {
      const click = () => (this.set({ part: handle.part ?? null }), isOther && handle.part && this.remove());
      return { ...this.#dragging(this.selected, (to) => handle.drag(handle.isFree ? to : this.#inside(to)), handle.part), click };
    }
    const moving = (at) => {
      const row = this.sheet.rows[at];
      return !row || row.mask ? {} : this.#dragging(at, (to) => shapes.moved(row, [to[0] - point[0], to[1] - point[1]], this.#size));
    };
    const start = this.#inside(point);
    if (this.tool === "select") return { ...moving(this.#rowAt(point, reach)), click: pick };
    if (this.tool === "polygon") return { click: () => this.#corner(start, reach) };
    if (this.tool === "points") return { click: () => this.#landmark(start) };
    const box = (to) => ({ box: shapes.bounds([start, this.#inside(to)]) });
    if (this.tool === "outline") {
      const click = () => this.#outline({ [this.marks && (isOther || this.marks.excludes) ? "avoid" : "click"]: start });
      return { ...this.#drawing(box, (shape) => this.#outline(shape)), click };
    }
    if (this.#isOnEdge(point, reach)) return moving(this.selected);
    return { ...this.#drawing(this.tool === "box" ? box : (to) => shapes.along(start, this.#inside(to)), (shape) => this.#add(shape)), click: pick };
  }

  #dragging(at, rowFor, part = null) {
    const cancel = () => (this.#draft = null);
    const move = (to) => {
      Object.assign(this, { selected: at, part });
      this.#draft = { at, row: rowFor(to) ?? this.#draft?.row ?? this.row };
    };
    const drop = () => {
      const { row } = this.#draft;
      cancel();
      if (this.sheet) this.#put(row, at);
    };
    return { move, drop, cancel };
  }

  #drawing(shapeFor, use) {
    const cancel = () => (this.#draft = null);
    const move = (to) => {
      Object.assign(this, { pointer: to, selected: null, part: null, marks: null });
      this.#draft = { at: this.sheet?.rows.length, row: { name: this.current ?? "", ...shapeFor(to) } };
    };
    const drop = (to) => {
      const [shape, least] = [shapeFor(to), Math.max(1, 3 / this.stage.view.scale)];
      cancel();
      if (this.sheet && shape.box[2] - shape.box[0] >= least && shape.box[3] - shape.box[1] >= least) use(shape);
      else this.set({});
    };
    return { move, drop, cancel };
  }

  /** A click on the first corner closes the polygon, and so does a second click on the last. */
  #corner(point, reach) {
    const trail = this.trail ?? [];
    if (![trail[0], trail.at(-1)].some((end) => end && shapes.distance(end, point) < reach * 0.7)) this.set({ trail: [...trail, point], selected: null, part: null });
    else if (trail.length > 2) this.finish();
  }

  async #skeletonOf(key) {
    if (!this.session.classes.get(key)?.skeleton) await askSkeleton(this.session, key);
    return this.session.classes.get(key)?.skeleton;
  }

  /** Have the next click place one of the selected row's landmarks. */
  async place(point) {
    const row = this.row;
    if (row && (await this.#skeletonOf(row.name)) && row === this.row) this.set({ tool: "points", placing: { point }, part: null });
  }

  async #landmark(to) {
    const [sheet, isNew] = [this.sheet, !this.placing];
    const name = isNew ? await this.#someClass() : this.row.name;
    const skeleton = name != null && (await this.#skeletonOf(name));
    if (!skeleton || sheet !== this.sheet) return;
    const { point, isOwnBox } = (this.placing ??= { point: 0, isOwnBox: true });
    const row = shapes.withPoint(isNew ? { name, box: [...to, ...to] } : this.row, point, to, skeleton.points.length);
    this.part = { point };
    this.#put(isOwnBox ? shapes.boxedRound(row, this.#size) : row, isNew ? undefined : this.selected);
    this.skip();
  }

  /** Go on to the next landmark that has no place yet. */
  skip() {
    if (!this.placing || !this.row) return;
    const { points } = this.session.classOf(this.row).skeleton;
    const point = points.findIndex((_, at) => at > this.placing.point && !shapes.isThere(this.row.points?.[at]));
    this.set({ placing: point < 0 ? null : { ...this.placing, point } });
  }

  toggleHidden() {
    if (this.row && this.part?.point != null) this.#put(shapes.toggledPoint(this.row, this.part.point), this.selected);
  }

  /** Each further click reshapes the same proposal. */
  async #outline({ box, click, avoid }) {
    const name = await this.#someClass();
    if (name == null) return;
    const marks = (this.marks ??= { box, click: [], avoid: [], asked: 0 });
    if (!box) (click ? marks.click : marks.avoid).push(click ?? avoid);
    const [sheet, turn] = [this.sheet, ++marks.asked];
    const isLatest = () => marks === this.marks && turn === marks.asked && sheet === this.sheet;
    marks.isAsking = true;
    this.set({ selected: marks.at ?? null, part: null });
    try {
      const body = { model: this.outliner, box: marks.box, click: marks.click, avoid: marks.avoid };
      const [row] = (await post(this.session.path("outline", { name: sheet.name }), body)).rows;
      if (isLatest() && row) this.#put({ ...row, name: sheet.rows[marks.at]?.name ?? name }, (marks.at ??= sheet.rows.length));
      else if (isLatest()) toast("Nothing was found there.");
    } finally {
      if (turn === marks.asked) marks.isAsking = false;
      this.set(isLatest() && marks.at == null ? { marks: null } : {});
    }
  }

  /** End what is being drawn, keeping it. Says whether there was anything. */
  finish() {
    const { trail, placing, marks } = this;
    if (!this.sheet || marks?.isAsking || trail?.length < 3) return true;
    this.set({ trail: null, placing: null, marks: null });
    if (trail) this.#add(shapes.reshaped({}, { polygons: [trail] }));
    if (marks) this.accept();
    return Boolean(trail || placing || marks);
  }

  escape() {
    this.stage.cancel();
    this.set({ selected: this.placing || this.marks ? this.selected : null, part: null, trail: null, placing: null, marks: null });
  }

  /** The last corner drawn, or else the landmark or corner last touched, or else the selected row. */
  remove() {
    if (this.trail) return this.set({ trail: this.trail.length > 1 ? this.trail.slice(0, -1) : null });
    if (!this.row) return;
    const less = this.part && shapes.withoutPart(this.row, this.part);
    if (!less) return this.removeRow(this.selected);
    Object.assign(this, { placing: this.placing && { ...this.placing, point: this.part.point }, part: null });
    this.#put(less, this.selected);
  }

  removeRow(place) {
    this.sheet?.change(shapes.filtered(this.sheet.rows, (_, at) => at !== place));
  }

  nudge(step) {
    if (this.row && !this.row.mask) this.#put(shapes.moved(this.row, step, this.#size), this.selected);
  }

  turn(degrees) {
    if (this.row?.corners) this.#put(shapes.turned(this.row, (degrees * Math.PI) / 180), this.selected);
  }

  cycle(step) {
    const count = this.sheet?.rows.length;
    if (count) this.select(((this.selected ?? (step > 0 ? -1 : 0)) + step + count) % count);
  }

  /** For new rows, and for the selected one. */
  chooseClass(key) {
    this.set({ current: key });
    if (!this.row || this.row.name === key) return;
    const [old, next] = [this.row, { name: key }].map((row) => String(this.session.classOf(row).skeleton?.points));
    if (old !== next) Object.assign(this, { part: null, placing: null });
    if (old !== next && this.row.points) toast("Its landmarks were removed, as this class does not have them. Undo brings them back.");
    this.#put({ ...(old === next ? this.row : shapes.without(this.row, "points", "point_scores", "points_3d")), name: key }, this.selected);
  }

  /** The place of the selected row if it is a proposal. Otherwise null, which stands for all proposals. */
  get #proposal() {
    return this.row?.proposed ? this.selected : null;
  }

  accept(place = this.#proposal) {
    if (this.sheet?.state !== "proposed") return;
    const rows = this.sheet.rows.map((row, at) => (place == null || at === place ? shapes.accepted(row) : row));
    this.sheet.change(this.session.layer === "class" ? rows.slice(0, 1) : rows, "empty");
  }

  reject(place = this.#proposal) {
    if (this.sheet?.state === "proposed") this.sheet.change(shapes.filtered(this.sheet.rows, (row, at) => !row.proposed || (place != null && at !== place)));
  }

  /** Turn the selected mask into polygons, which can be edited. */
  async trace() {
    const row = this.row;
    const { polygons } = await post(this.session.path("polygons", { name: this.sheet.name }), { mask: row.mask });
    if (!polygons.length) toast("This mask is too small to have an outline.");
    else if (row === this.row) this.#put(shapes.reshaped(shapes.without(row, "mask"), { polygons }), this.selected);
  }

  scene() {
    const [draft, saved] = [this.#draft, this.session.layer === "class" || !this.showsLabels ? [] : this.session.shown.sheet.rows];
    const rows = draft ? saved.toSpliced(draft.at, 1, draft.row) : saved;
    return {
      rows,
      classOf: (row) => this.session.classOf(row),
      colour: this.session.classOf({ name: this.current }).colour,
      selected: rows[this.selected],
      hovered: rows[this.hovered],
      handles: this.#handles,
      part: this.part,
      trail: this.trail && [...this.trail, ...(this.pointer ? [this.pointer] : [])],
      marks: this.marks,
      cross: this.tool === "box" && this.session.layer === "shapes" && (!draft || this.selected == null) && this.pointer,
    };
  }
}
