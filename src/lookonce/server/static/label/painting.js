// Draws rows, their handles and what is being drawn, over the picture.

import { percent } from "../dom.js";
import { maskPaths } from "../overlay.js";
import { isThere, outlines } from "./shapes.js";

const [WHITE, INK, LEFT, RIGHT] = ["#fff", "#101218", "#ffaa3c", "#50c8ff"];
/** With more rows in sight than this, their names would hide them. */
const MOST_NAMED = 60;
const paths = new WeakMap();

/** {area, edge} in the picture's pixels. */
export function pathsOf(row) {
  const key = row.polygons ?? row.mask ?? row;
  if (!paths.has(key)) {
    const path = new Path2D();
    for (const points of outlines(row)) {
      points.forEach((point, at) => (at ? path.lineTo(...point) : path.moveTo(...point)));
      path.closePath();
    }
    paths.set(key, key === row.mask ? maskPaths(row.mask) : { area: path, edge: path });
  }
  return paths.get(key);
}

/** `context` is in CSS pixels, and `view` is {scale, x, y}. */
export function paint(context, view, { rows, classOf, selected, hovered, handles, part, trail, marks, cross, colour }) {
  const place = ([x, y]) => [x * view.scale + view.x, y * view.scale + view.y];
  Object.assign(context, { lineJoin: "round", font: "600 12px system-ui, sans-serif", textBaseline: "middle" });
  if (cross) {
    const [x, y] = place(cross);
    lines(context, [[[x, 0], [x, 1e4]], [[0, y], [1e4, y]]], "#ffffff70", 1);
  }
  const inHand = (row) => row === selected || row === hovered;
  const ordered = [...rows.filter((row) => row !== selected), ...rows.filter((row) => row === selected)];
  for (const row of ordered) {
    const { colour, skeleton } = classOf(row);
    const { area, edge } = pathsOf(row);
    context.save();
    context.transform(view.scale, 0, 0, view.scale, view.x, view.y);
    const alpha = (row.polygons || row.mask ? 0.26 : 0.06) + (inHand(row) ? 0.1 : 0);
    Object.assign(context, { fillStyle: colour, globalAlpha: alpha }).fill(area);
    context.setLineDash(row.proposed && !row.mask ? [7 / view.scale, 5 / view.scale] : []);
    Object.assign(context, { strokeStyle: INK, globalAlpha: 0.45, lineWidth: (row.mask ? 0.1 : 3.5) / view.scale }).stroke(edge);
    Object.assign(context, { strokeStyle: colour, globalAlpha: 1, lineWidth: (inHand(row) ? 2.5 : 1.75) / view.scale }).stroke(edge);
    context.restore();
    if (row.points && skeleton) landmarks(context, row, skeleton, colour, place, row === selected);
  }
  // A name is left out where it would hide another, or dwarf its object, unless the row is in hand.
  const taken = [];
  const room = [context.canvas.clientWidth, context.canvas.clientHeight];
  const inSight = rows.filter(({ box }) => place(box).every((start, axis) => start < room[axis]) && place(box.slice(2)).every((end) => end > 0));
  for (const row of [...inSight.filter(inHand), ...inSight.filter((row) => !inHand(row) && inSight.length <= MOST_NAMED)]) {
    const { name, colour } = classOf(row);
    const text = `${name.slice(0, 40)}${row.proposed ? `?${row.score == null ? "" : ` ${percent(row.score)}`}` : ""}`;
    const wide = context.measureText(text).width + 10;
    const [[x1, y1], [x2, y2]] = [place(row.box), place(row.box.slice(2))];
    const top = row.corners ? place(row.corners.reduce((best, point) => (point[1] < best[1] ? point : best)))[0] : x1;
    const [x, y] = [Math.max(0, Math.min(top - 1, room[0] - wide)), Math.max(0, y1 - (row === selected ? 25 : 19))];
    const isFree = wide < 2.5 * Math.max(x2 - x1, y2 - y1) && !taken.some(([left, above, w]) => x < left + w && left < x + wide && Math.abs(y - above) < 18);
    if (!(isFree || inHand(row))) continue;
    taken.push([x, y, wide]);
    tag(context, text, [x, y], row.proposed ? [INK, colour] : [colour, INK]);
  }
  for (const handle of handles) {
    const at = place(handle.at);
    const isPicked = part && JSON.stringify(handle.part) === JSON.stringify(part);
    if (handle.from) lines(context, [[place(handle.from), at]], WHITE, 1.5);
    if (handle.look === "point" && isPicked) tag(context, classOf(selected).skeleton.points[part.point], [at[0] + 10, at[1] - 9], [WHITE, INK]);
    if (handle.look !== "point") dot(context, at, { new: 2.5, turn: 6, corner: 4.5 }[handle.look], isPicked ? RIGHT : WHITE);
  }
  if (trail) {
    lines(context, [trail.map(place)], colour, 2);
    trail.forEach((point, at) => dot(context, place(point), at ? 3.5 : 6, WHITE));
  }
  for (const point of marks?.click ?? []) dot(context, place(point), 5, "#40e0aa");
  for (const point of marks?.avoid ?? []) dot(context, place(point), 5, "#ff5566");
}

function landmarks(context, row, { edges, pairs }, colour, place, isSelected) {
  const points = row.points.map((point) => isThere(point) && place(point));
  lines(context, edges.map((ends) => ends.map((at) => points[at])).filter((ends) => ends.every(Boolean)), colour, 2);
  const tints = new Map(pairs.flatMap(([left, right]) => [[left, LEFT], [right, RIGHT]]));
  const [[x1, y1], [x2, y2]] = [place(row.box), place(row.box.slice(2))];
  const radius = Math.max(1.5, Math.min(isSelected ? 5 : 3.5, (2 * Math.hypot(x2 - x1, y2 - y1)) / points.length));
  points.forEach((point, at) => {
    const colours = [tints.get(at) ?? WHITE, INK];
    if (point) dot(context, point, radius, ...(row.point_scores[at] > 0.5 ? colours : colours.reverse()));
  });
}

function lines(context, paths, colour, width) {
  context.beginPath();
  for (const path of paths) path.forEach((point, at) => (at ? context.lineTo(...point) : context.moveTo(...point)));
  Object.assign(context, { strokeStyle: colour, lineWidth: width }).stroke();
}

function dot(context, [x, y], radius, inside, rim = INK) {
  context.beginPath();
  context.arc(x, y, radius, 0, 2 * Math.PI);
  Object.assign(context, { fillStyle: inside }).fill();
  Object.assign(context, { strokeStyle: rim, lineWidth: Math.min(1.25, radius / 2.5) }).stroke();
}

function tag(context, text, [x, y], [ground, letters]) {
  context.beginPath();
  context.roundRect(x, y, context.measureText(text).width + 10, 18, 4);
  Object.assign(context, { fillStyle: ground }).fill();
  Object.assign(context, { fillStyle: letters }).fillText(text, x + 5, y + 9.5);
}
