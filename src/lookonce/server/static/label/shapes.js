// The geometry of rows, in the picture's pixels. A row is never changed: each function gives a new one.

const round = (value) => Math.round(value * 100) / 100;
const rounded = (point) => point.map(round);
export const isThere = (point) => point?.[0] != null;
export const distance = (a, b) => Math.hypot(a[0] - b[0], a[1] - b[1]);
export const between = (a, b, share = 0.5) => [a[0] + (b[0] - a[0]) * share, a[1] + (b[1] - a[1]) * share];
export const without = (row, ...keys) => Object.fromEntries(Object.entries(row).filter(([key]) => !keys.includes(key)));
const swapped = (list, at, value) => list.map((old, place) => (place === at ? value : old));

export function bounds(points) {
  const box = [Infinity, Infinity, -Infinity, -Infinity];
  for (const [x, y] of points.filter(isThere)) box.splice(0, 4, Math.min(box[0], x), Math.min(box[1], y), Math.max(box[2], x), Math.max(box[3], y));
  return box.map(round);
}

const boxCorners = ([x1, y1, x2, y2]) => [[x1, y1], [x2, y1], [x2, y2], [x1, y2]];
export const cornersOf = (row) => row.corners ?? boxCorners(row.box);
/** The closed paths that show it. */
export const outlines = (row) => row.polygons ?? [cornersOf(row)];
export const areaOf = ({ box: [x1, y1, x2, y2] }) => Math.max(0, x2 - x1) * Math.max(0, y2 - y1);

/** With changes to its shape. The box follows, and what was measured on the old shape goes. */
export function reshaped(row, changes) {
  const next = { ...without(row, "area", "points_3d"), ...changes };
  const shape = changes.corners ?? changes.polygons?.flat();
  return shape ? { ...next, box: bounds(shape) } : next;
}

/** With every position put through `map`. */
function mapped(row, map) {
  const each = (points) => points.map((point) => (isThere(point) ? rounded(map(point)) : point));
  const changes = { box: bounds(boxCorners(row.box).map(map)) };
  if (row.corners) changes.corners = each(row.corners);
  if (row.polygons) changes.polygons = row.polygons.map(each);
  if (row.points) changes.points = each(row.points);
  return reshaped(row, changes);
}

/** It stops at the edge of the picture, unless it is oriented or was past that already. */
export function moved(row, [dx, dy], [width, height]) {
  const [x1, y1, x2, y2] = row.corners ? bounds([centreOf(row)]) : row.box;
  const within = (step, low, high) => Math.min(Math.max(step, Math.min(low, 0)), Math.max(high, 0));
  [dx, dy] = [within(dx, -x1, width - x2), within(dy, -y1, height - y2)];
  return mapped(row, ([x, y]) => [x + dx, y + dy]);
}

const centreOf = (row) => between(cornersOf(row)[0], cornersOf(row)[2]);

export function turned(row, angle) {
  const [[cx, cy], cos, sin] = [centreOf(row), Math.cos(angle), Math.sin(angle)];
  const turn = ([x, y]) => rounded([cx + (x - cx) * cos - (y - cy) * sin, cy + (x - cx) * sin + (y - cy) * cos]);
  return reshaped(row, { corners: cornersOf(row).map(turn) });
}

/** An oriented box whose middle line runs from `start` to `end`. */
export function along(start, end) {
  const across = [(start[1] - end[1]) / 5, (end[0] - start[0]) / 5];
  const beside = ([x, y], side) => rounded([x + side * across[0], y + side * across[1]]);
  return reshaped({}, { corners: [beside(start, -1), beside(end, -1), beside(end, 1), beside(start, 1)] });
}

/** `sides` has 0, 1 or null for each of the box's own two directions: which side follows the pointer. */
function resized(row, sides, to) {
  if (!row.corners) {
    const box = [...row.box];
    sides.forEach((side, axis) => side != null && (box[axis + 2 * side] = to[axis]));
    const next = reshaped(row, { box: bounds(boxCorners(box)) });
    return next.box[2] - next.box[0] < 1 || next.box[3] - next.box[1] < 1 ? null : next;
  }
  const [[ox, oy], [ax, ay], , [bx, by]] = row.corners;
  const frame = new DOMMatrix([ax - ox, ay - oy, bx - ox, by - oy, ox, oy]);
  const through = (matrix, [x, y]) => [matrix.a * x + matrix.c * y + matrix.e, matrix.b * x + matrix.d * y + matrix.f];
  const target = through(frame.inverse(), to);
  const stretch = (value, axis) => {
    if (sides[axis] == null) return value;
    const fixed = 1 - sides[axis];
    return fixed + (value - fixed) * Math.max(0.02, (target[axis] - fixed) / (sides[axis] - fixed));
  };
  const corners = row.corners.map((corner) => rounded(through(frame, through(frame.inverse(), corner).map(stretch))));
  return corners.flat().every(Number.isFinite) ? reshaped(row, { corners }) : null;
}

/** With one landmark put at `to`, or with null taken away. A box that lay tight round its points still does. */
export function withPoint(row, at, to, count = row.points.length) {
  const [points, scores] = [row.points ?? Array(count).fill([null, null]), row.point_scores ?? Array(count).fill(0)];
  const changes = { points: swapped(points, at, to ? rounded(to) : [null, null]), point_scores: swapped(scores, at, to ? scores[at] || 1 : 0) };
  if (!changes.points.some(isThere)) return without(reshaped(row, {}), "points", "point_scores");
  if (row.corners || row.polygons || row.mask) return reshaped(row, changes);
  const isTight = points.some(isThere) && bounds(points).every((value, side) => Math.abs(value - row.box[side]) < 0.01);
  return reshaped(row, { ...changes, box: bounds(isTight ? changes.points : [...boxCorners(row.box), to]) });
}

/** With a box a little larger than its landmarks. */
export function boxedRound(row, [width, height]) {
  const [x1, y1, x2, y2] = bounds(row.points);
  const margin = Math.max(0.1 * Math.max(x2 - x1, y2 - y1), 0.015 * Math.max(width, height));
  return { ...row, box: [Math.max(0, x1 - margin), Math.max(0, y1 - margin), Math.min(width, x2 + margin), Math.min(height, y2 + margin)].map(round) };
}

export const toggledPoint = (row, at) => ({ ...row, point_scores: swapped(row.point_scores, at, row.point_scores[at] > 0.5 ? 0.5 : 1) });

/** Without a landmark or a polygon's corner, as its handle names it. Null if nothing would be left. */
export function withoutPart(row, { point, polygon, vertex }) {
  if (point != null) return withPoint(row, point, null);
  const parts = swapped(row.polygons, polygon, row.polygons[polygon].filter((_, at) => at !== vertex)).filter((part) => part.length > 2);
  return parts.length ? reshaped(row, { polygons: parts }) : null;
}

/** Where a row can be taken hold of: {at, look, drag(to), part}. `drag` gives the new row, or null if there is none. */
export function handlesOf(row, scale, mayTurn) {
  const handles = (row.points ?? []).flatMap((at, point) => (isThere(at) ? [{ at, look: "point", part: { point }, drag: (to) => withPoint(row, point, to) }] : []));
  if (row.mask && !row.polygons) return handles;
  row.polygons?.forEach((path, polygon) => {
    const put = (vertex, replaced) => (to) => reshaped(row, { polygons: swapped(row.polygons, polygon, path.toSpliced(vertex, replaced, rounded(to))) });
    path.forEach((at, vertex) => {
      const next = path[(vertex + 1) % path.length];
      handles.push({ at, look: "corner", part: { polygon, vertex }, drag: put(vertex, 1) });
      if (distance(at, next) * scale > 30) handles.push({ at: between(at, next), look: "new", drag: put(vertex + 1, 0) });
    });
  });
  if (row.polygons) return handles;
  const [a, b, c, d] = cornersOf(row);
  for (const sides of [[0, 0], [1, 0], [1, 1], [0, 1], [null, 0], [1, null], [null, 1], [0, null]]) {
    const at = between(between(a, b, sides[0] ?? 0.5), between(d, c, sides[0] ?? 0.5), sides[1] ?? 0.5);
    const hasRoom = !sides.includes(null) || distance(a, sides[0] == null ? b : d) * scale > 30;
    if (hasRoom) handles.push({ at, look: "corner", isFree: Boolean(row.corners), drag: (to) => resized(row, sides, to) });
  }
  const [centre, top] = [centreOf(row), between(a, b)];
  if ((row.corners || mayTurn) && distance(centre, top)) {
    const bearing = ([x, y]) => Math.atan2(y - centre[1], x - centre[0]);
    const at = between(centre, top, 1 + 28 / scale / distance(centre, top));
    handles.push({ at, from: top, look: "turn", isFree: true, drag: (to) => turned(row, bearing(to) - bearing(top)) });
  }
  return handles;
}

/** How far a point is from a row's outline. */
export function distanceTo(row, [x, y]) {
  let least = Infinity;
  for (const path of outlines(row)) {
    path.forEach((a, at) => {
      const b = path[(at + 1) % path.length];
      const share = ((x - a[0]) * (b[0] - a[0]) + (y - a[1]) * (b[1] - a[1])) / (distance(a, b) ** 2 || 1);
      least = Math.min(least, distance([x, y], between(a, b, Math.min(1, Math.max(0, share)))));
    });
  }
  return least;
}

export function overlap(first, second) {
  const box = first.box.map((value, side) => (side < 2 ? Math.max : Math.min)(value, second.box[side]));
  return areaOf({ box }) / (areaOf(first) + areaOf(second) - areaOf({ box }) || 1);
}

/** A proposal as a label, which still says what proposed it. */
export function accepted(row) {
  if (!row.proposed) return row;
  const label = without(row, "proposed", "score");
  return row.point_scores ? { ...label, point_scores: row.point_scores.map((score) => (score > 0.5 ? 1 : score ? 0.5 : 0)) } : label;
}

/** The rows that pass a test. A row's `owner` is a place among them, and follows. */
export function filtered(rows, test) {
  const kept = rows.filter(test);
  return kept.map((row) => {
    const owner = row.owner == null ? null : kept.indexOf(rows[row.owner]);
    return owner == null ? row : owner < 0 ? without(row, "owner") : { ...row, owner };
  });
}
