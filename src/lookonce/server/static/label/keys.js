// The keyboard's shortcuts, and the sheet that lists them.

import { el } from "../dom.js";
import { dialog } from "./dialogs.js";

export const TOOLS = {
  select: ["V", "Select", "Click a label to select it, and drag to move it."],
  box: ["B", "Box", "Drag to draw a box. Click one to select it."],
  oriented: ["O", "Oriented box", "Drag from one end of the object to the other, then pull its sides."],
  polygon: ["P", "Polygon", "Click each corner, then the first one again."],
  points: ["L", "Landmarks", "Click the first landmark of a new object."],
  outline: ["M", "Outline with a click", "Click an object, or drag a box round it, and a model outlines it."],
};

/** Held down, these would judge picture after picture that nobody has looked at. */
const ONCE = /^(enter|[eax\d])$/i;

/** For each heading: the keys as they are shown, what they do, and for each key as it is reported, a function. */
function shortcuts(editor, actions) {
  const digits = [..."1234567890"].map((digit, at) => [digit, () => actions.chooseNumber(at)]);
  const steps = { arrowleft: [-1, 0], arrowright: [1, 0], arrowup: [0, -1], arrowdown: [0, 1] };
  const nudges = Object.entries(steps).map(([key, step]) => [`shift+${key}`, () => editor.nudge(step)]);
  return {
    Pictures: [
      ["← →", "Previous, next", { arrowleft: () => actions.turn(-1), arrowright: () => actions.turn(1) }],
      ["N", "Next that needs work", { n: actions.toWork }],
      ["E", "Nothing here, and go on", { e: actions.markEmpty }],
      ["+ − F", "Zoom in, out, to fit", { "+": actions.zoomIn, "=": actions.zoomIn, "-": actions.zoomOut, f: () => editor.stage.fit() }],
      ["Space", "Hold it and drag to pan", { " ": () => (editor.stage.isPanning = true) }],
      ["T", "Hide or show the labels", { t: () => editor.set({ showsLabels: !editor.showsLabels }) }],
    ],
    Tools: Object.entries(TOOLS).map(([tool, [key, title]]) => [key, title, { [key.toLowerCase()]: () => editor.use(tool) }]),
    Labels: [
      ["1…0", "Choose a class", Object.fromEntries(digits)],
      [", .", "Select the previous, next", { ",": () => editor.cycle(-1), ".": () => editor.cycle(1) }],
      ["Shift ←", "Move by a pixel", Object.fromEntries(nudges)],
      ["[ ]", "Turn an oriented box", { "[": () => editor.turn(-1), "]": () => editor.turn(1) }],
      ["S H", "Landmark: skip, hidden", { s: () => editor.skip(), h: () => editor.toggleHidden() }],
      ["Delete", "Delete the label or corner", { delete: () => editor.remove(), backspace: () => editor.remove() }],
      ["Esc", "Stop drawing, deselect", { escape: () => editor.escape() }],
    ],
    "Proposals and history": [
      ["G", "Propose for this picture", { g: actions.propose }],
      ["A X", "Accept, reject", { a: () => editor.accept(), x: () => editor.reject() }],
      ["Enter", "Finish; or accept all, go on", { enter: () => editor.finish() || actions.acceptAll() }],
      ["Ctrl Z", "Undo", { "ctrl+z": actions.undo }],
      ["Ctrl Y", "Redo", { "ctrl+y": actions.redo, "ctrl+shift+z": actions.redo }],
      ["?", "This sheet", { "?": actions.help }],
    ],
  };
}

export function showShortcuts(editor, actions) {
  const line = ([keys, what]) => el("p", { class: "row" }, el("span", { class: "grow" }, what), keys.split(" ").map((key) => el("kbd", {}, key)));
  const groups = Object.entries(shortcuts(editor, actions)).map(([title, lines]) => el("section", {}, el("h3", {}, title), lines.map(line)));
  const touch = el("p", { class: "muted" }, "The wheel zooms. On a touch screen, two fingers zoom and pan.");
  return dialog("Keyboard shortcuts", [el("div", { class: "shortcuts" }, groups), touch], [], "Close");
}

/** Until `signal` aborts. */
export function listenToKeys(editor, actions, signal) {
  const byKey = Object.assign({}, ...Object.values(shortcuts(editor, actions)).flat().map((line) => line[2]));
  const keydown = (event) => {
    const isTyping = event.target.closest("dialog, textarea, select, input:not([type=checkbox], [type=range])");
    const isForControl = event.target.closest("button, a, input") && (["Enter", " "].includes(event.key) || event.target.type === "range" && event.key.startsWith("Arrow"));
    if (event.key === "Escape" && !event.target.closest("dialog")) event.target.blur();
    if (!isTyping && event.repeat && ONCE.test(event.key)) return event.preventDefault();
    if (isTyping || isForControl || (event.altKey && /^\w/.test(event.key))) return;
    const isCommand = (event.ctrlKey && !event.altKey) || event.metaKey; // AltGr reports Ctrl and Alt
    const isShifted = event.shiftKey && (isCommand || event.key.startsWith("Arrow")); // other keys say so themselves
    const key = /^[^\P{L}\p{Script=Latin}]$/u.test(event.key) ? event.code.replace(/^Key/, "") : event.key; // as on a Cyrillic keyboard
    const name = `${isCommand ? "ctrl+" : ""}${isShifted ? "shift+" : ""}${key.toLowerCase()}`;
    if (!Object.hasOwn(byKey, name)) return;
    event.preventDefault();
    if (!editor.stage.isDragging || name === "escape") byKey[name]();
  };
  addEventListener("keydown", keydown, { signal });
  addEventListener("keyup", (event) => event.key === " " && (editor.stage.isPanning = false), { signal });
  addEventListener("blur", () => (editor.stage.isPanning = false), { signal });
}
