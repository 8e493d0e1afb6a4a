// Draws a result line on a canvas, in the colours of `lookonce draw`. It needs only scheme.js, which Python writes.

import { COCO_IDS, PALETTE, SKELETONS } from "./scheme.js";

const [WHITE, SHADOW, INK] = ["#fff", "#181a20", "#101218"];
const [LEFT, RIGHT] = ["#ffaa3c", "#50c8ff"];
/** Points less surely seen than this are left out. */
const SEEN = 0.5;

const numbered = (number) => PALETTE[(number - 1 + PALETTE.length) % PALETTE.length];
const classColours = new Map(Object.entries(COCO_IDS).map(([name, id]) => [name, numbered(id)]));

export function classColour(name) {
  if (!classColours.has(name)) classColours.set(name, numbered(crc32(name)));
  return classColours.get(name);
}

function crc32(text) {
  let sum = ~0;
  for (const byte of new TextEncoder().encode(text)) {
    sum ^= byte;
    for (let bit = 0; bit < 8; bit++) sum = (sum >>> 1) ^ (sum & 1 ? 0xedb88320 : 0);
  }
  return ~sum >>> 0;
}

/** One for each subject and its parts, but in a photo one for each class of plain boxes. */
export function colourOf(line, row) {
  row = line.found[row.owner] ?? row;
  if (row.id != null) return numbered(row.id);
  return row.mask || skeletonOf(line, row)?.edges?.length ? numbered(line.found.indexOf(row) + 1) : classColour(row.name);
}

/** {points, edges, pairs}, or undefined. */
export function skeletonOf(line, row) {
  const skeleton = Object.hasOwn(line.skeletons ?? {}, row.name) ? line.skeletons[row.name] : undefined;
  return typeof skeleton === "string" ? SKELETONS[skeleton] : skeleton;
}

/** The lengths of a COCO mask's runs. They go down each column in turn, and the first is of background. */
export function maskRuns({ counts }) {
  if (typeof counts !== "string") return counts;
  const runs = [];
  for (let at = 0; at < counts.length; ) {
    let [value, unit, code] = [0, 1, 0];
    do {
      code = counts.charCodeAt(at++) - 48;
      value += (code & 31) * unit;
      unit *= 32;
    } while (code & 32);
    if (code & 16) value -= unit;
    runs.push(runs.length > 2 ? value + runs.at(-2) : value);
  }
  return runs;
}

/** A COCO mask as two Path2D in the picture's pixels: `area` to fill and `edge` to stroke. */
export function maskPaths(mask) {
  const height = mask.size[0];
  const columns = new Map(); // x: the heights at which the mask starts and stops
  let at = 0;
  maskRuns(mask).forEach((length, index) => {
    const end = at + length;
    for (let x = Math.floor(at / height); index % 2 && length && x * height < end; x++) {
      if (!columns.has(x)) columns.set(x, []);
      columns.get(x).push(Math.max(at - x * height, 0), Math.min(end - x * height, height));
    }
    at = end;
  });
  const [area, edge] = [new Path2D(), new Path2D()];
  const segment = (x1, y1, x2, y2) => (edge.moveTo(x1, y1), edge.lineTo(x2, y2));
  const border = (x) => {
    const turns = [...(columns.get(x - 1) ?? []), ...(columns.get(x) ?? [])].sort((a, b) => a - b);
    for (let i = 0; i < turns.length; i += 2) if (turns[i] < turns[i + 1]) segment(x, turns[i], x, turns[i + 1]);
  };
  for (const [x, turns] of columns) {
    for (let i = 0; i < turns.length; i += 2) area.rect(x, turns[i], 1, turns[i + 1] - turns[i]);
    for (const y of turns) segment(x, y, x + 1, y);
    border(x);
    if (!columns.has(x + 1)) border(x + 1);
  }
  return { area, edge };
}

/**
 * Draw `line` over what the context already shows. Positions are multiplied by `scale`, by default so that the
 * picture fills the canvas's width. `unit` is the scale of lines and text, in canvas pixels. `flip` is for a picture
 * that is shown as in a mirror. `colour(line, row)` replaces colourOf.
 */
export function drawResult(context, line, options = {}) {
  const { scale = context.canvas.width / line.width, labels = true, flip = false, colour = colourOf } = options;
  const [width, height] = [line.width * scale, line.height * scale];
  const unit = options.unit ?? Math.max(0.6, Math.sqrt(width * height) / 760);
  const matrix = new DOMMatrix([flip ? -scale : scale, 0, 0, scale, flip ? width : 0, 0]);
  const place = (point) => (point?.[0] == null ? null : [matrix.a * point[0] + matrix.e, scale * point[1]]);
  const rows = line.found.filter((row) => row.box?.every(Number.isFinite));
  const listed = rows.filter((row) => isWholePicture(line, row));
  const shapes = rows
    .filter((row) => !listed.includes(row))
    .map((row) => {
      const [[a, y1], [b, y2]] = [place(row.box), place(row.box.slice(2))];
      const parts = rows.filter((part) => line.found[part.owner] === row);
      const box = [Math.min(a, b), y1, Math.max(a, b), y2];
      return { row, parts, box, size: Math.hypot(b - a, y2 - y1), colour: colour(line, row), skeleton: skeletonOf(line, row) };
    });
  const [wholes, owned] = [false, true].map((is) => shapes.filter(({ row }) => (row.owner != null) === is));

  context.save();
  context.lineJoin = context.lineCap = "round";
  for (const shape of shapes) if (shape.row.mask) drawMask(context, shape, matrix, unit);
  for (const shape of [...[...wholes].reverse(), ...owned]) {
    if (shape.row.owner == null || !(shape.row.points || shape.row.mask)) drawOutline(context, shape, place, unit);
    if (shape.row.points) drawSkeleton(context, shape, place, unit);
  }
  if (labels) {
    const tags = new Tags(context, width, height, unit);
    listed.forEach((row, at) => tags.put(scored(row.name, row), at ? WHITE : PALETTE[0], [[6, 6 + at * (tags.tall + 3)]]));
    for (const shape of [...wholes, ...owned]) drawLabel(tags, shape);
  }
  context.restore();
}

/** As a classifier's rows are. */
export function isWholePicture(line, { box: [x1, y1, x2, y2], mask, points, corners }) {
  return Math.max(x1, y1, line.width - x2, line.height - y2) <= 0.5 && !mask && !points && !corners;
}

function drawMask(context, { row, colour }, matrix, unit) {
  const { area, edge } = maskPaths(row.mask);
  context.save();
  context.transform(matrix.a, 0, 0, matrix.d, matrix.e, 0);
  Object.assign(context, { fillStyle: colour, strokeStyle: colour, lineWidth: unit / matrix.d, lineCap: "square" });
  context.stroke(edge);
  context.globalAlpha *= 0.4;
  context.fill(area);
  context.restore();
}

function stroke(context, paths, colour, width) {
  context.beginPath();
  for (const path of paths) path.forEach((point, at) => (at ? context.lineTo(...point) : context.moveTo(...point)));
  Object.assign(context, { strokeStyle: colour, lineWidth: width }).stroke();
}

function dots(context, points, colour, radius) {
  context.beginPath();
  for (const [x, y] of points) {
    context.moveTo(x + radius, y);
    context.arc(x, y, radius, 0, 2 * Math.PI);
  }
  Object.assign(context, { fillStyle: colour }).fill();
}

function drawOutline(context, { row, box: [x1, y1, x2, y2], size, colour, skeleton }, place, unit) {
  const turned = row.corners?.map(place);
  const corners = turned?.every(Boolean) ? turned : [[x1, y1], [x2, y1], [x2, y2], [x1, y2]];
  const width = Math.min(2 * unit, Math.max(unit, size / 40)) * (skeleton?.edges?.length ? 0.6 : 1);
  stroke(context, [[...corners, corners[0]]], colour, width);
}

function drawSkeleton(context, { row, parts, size, colour, skeleton }, place, unit) {
  const { points: names = [], edges = [], pairs = [] } = skeleton ?? {};
  // A face or a hand shows some of a body's points better.
  const finer = parts.flatMap(({ name, side }) =>
    name === "face" ? ["nose", "eye", "ear", "mouth"] : ["pinky", "index", "thumb"].map((finger) => `${side}_${finger}`),
  );
  const hidden = (at) => (row.point_scores?.[at] ?? 1) < SEEN || finer.some((word) => names[at]?.includes(word));
  const points = row.points.map((point, at) => (hidden(at) ? null : place(point)));
  const bones = edges.map((ends) => ends.map((at) => points[at])).filter((ends) => ends.every(Boolean));
  const seen = points.filter(Boolean);
  if (points.length > 100) {
    if (size > 130) dots(context, seen, WHITE, Math.max(0.6, size / 700));
    return stroke(context, bones, colour, Math.max(1, size / 260));
  }
  const width = Math.min(2.6 * unit, Math.max(1, size / 70));
  stroke(context, bones, SHADOW, width * 1.4 + 1);
  stroke(context, bones, pairs.length ? WHITE : colour, width);
  if (row.owner != null && size < 80) return; // dots would hide the fingers
  dots(context, seen, SHADOW, width * 1.2 + 0.6);
  dots(context, seen, WHITE, width * 1.2);
  [LEFT, RIGHT].forEach((tint, side) => dots(context, pairs.map((pair) => points[pair[side]]).filter(Boolean), tint, width * 1.2));
}

const scored = (name, row) => (row.score == null ? name : `${name} ${Math.round(row.score * 100)}%`);

/** It takes the first free place by its box. In a crowd it is shortened, or left out. */
function drawLabel(tags, { row, parts, box: [x1, y1, x2, y2], colour }) {
  const reading = (name) => [row, ...parts].map((each) => each[name]).find((value) => value != null);
  const joined = (words, between) => words.filter(Boolean).join(between);
  const gesture = row.gesture?.replaceAll("_", " ");
  const facing = reading("facing");
  const doing = [gesture, facing && `facing ${facing}`, reading("eyes") === "closed" && "eyes closed", reading("hands_up") && "hands up"];
  const name = joined([row.side, row.name, row.id != null && `#${row.id}`], " ");
  const short = row.id == null ? name : `#${row.id}`;
  const texts = row.owner != null ? [gesture] : [joined([scored(name, row), ...doing], ", "), joined([short, ...doing], ", "), short];
  const tops = y2 - y1 > 4 * tags.tall ? [y1 - tags.tall, y1, y2, y2 - tags.tall] : [y1 - tags.tall, y2];
  if (row.points?.length > 30) tops.unshift(y2); // the box of a mesh or a body stops at the brow
  texts.filter(Boolean).some((text, at) => {
    const wide = tags.widthOf(text);
    const suits = at || row.owner != null || wide <= 4 * (x2 - x1);
    return suits && tags.put(text, colour, tops.flatMap((top) => [[x1, top], [x2 - wide, top]]));
  });
}

/** Puts tags on one picture, so that none hides another. */
class Tags {
  constructor(context, width, height, unit) {
    Object.assign(this, { context, width, height, taken: [], tall: Math.max(14, Math.round(20 * unit)) });
    Object.assign(context, { font: `600 ${this.tall * 0.64}px system-ui, sans-serif`, textBaseline: "middle", textAlign: "left" });
  }

  widthOf(text) {
    return this.context.measureText(text).width + this.tall * 0.6;
  }

  put(text, colour, corners) {
    const { context, tall } = this;
    const wide = this.widthOf(text);
    const within = (value, most) => Math.round(Math.max(0, Math.min(value, most)));
    const free = corners
      .map(([x, y]) => [within(x, this.width - wide), within(y, this.height - tall)])
      .find(([x, y]) => !this.taken.some(([left, top, w]) => x < left + w && left < x + wide && Math.abs(y - top) < tall));
    if (!free) return false;
    this.taken.push([...free, wide]);
    context.beginPath();
    context.roundRect(...free, wide, tall, tall / 6);
    Object.assign(context, { fillStyle: colour }).fill();
    Object.assign(context, { fillStyle: INK }).fillText(text, free[0] + tall * 0.3, free[1] + tall * 0.54);
    return true;
  }
}
