// The Label page.

import { ApiError, get, post, server } from "../api.js";
import { el, empty, fill, toast } from "../dom.js";
import { bench } from "./bench.js";
import { Editor } from "./editor.js";
import { listenToKeys, showShortcuts } from "./keys.js";
import { classesPanel, labelsPanel } from "./labels.js";
import { button, release } from "./parts.js";
import { picturesPanel } from "./pictures.js";
import { proposalsPanel } from "./proposals.js";
import { Session } from "./session.js";

const LAYERS = { shapes: "Objects", class: "Whole picture" };
const UNFINISHED = "Finish the polygon first, or cancel it.";
const FIRST_TOOLS = { oriented: "oriented", points: "select", mask: "select", semantic: "select" };

/** By layer. They outlive the page, so that an edit that is not yet saved still will be. */
const sessions = new Map();
let lastLayer = null;

addEventListener("beforeunload", (event) => [...sessions.values()].some((session) => session.unsaved.length) && event.preventDefault());

export async function mount(root, { about, ...page }) {
  const { params, signal } = page;
  if (!about.data) {
    const command = el("p", {}, el("code", {}, "lookonce serve my-pictures/"));
    return fill(root, empty("Label your own pictures", "Stop the server, and start it again with a folder:", command, "It may hold only pictures, or a dataset such as YOLO, COCO or VOC. Your files stay as they are."));
  }
  const layer = Object.hasOwn(LAYERS, params.get("layer")) ? params.get("layer") : lastLayer;
  const session = sessions.get(layer) ?? new Session(await get(`/label/overview${layer ? `?layer=${layer}` : ""}`, { signal }));
  signal.throwIfAborted();
  if (!session.names.length) {
    const again = button("Look again", () => post("/label/reread").then(() => location.reload()));
    return fill(root, empty("There are no pictures here", `Put some into ${about.data}, or into folders within it.`, again));
  }
  sessions.set((lastLayer = session.layer), session);
  show(root, session, page);
}

function show(root, session, { params, signal, remember }) {
  const editor = new Editor(session);
  editor.tool = FIRST_TOOLS[session.kinds[0]] ?? "box";
  const proposing = proposalsPanel(session, editor, params.get("model"), signal);
  const actions = actionsOf(session, editor, proposing.propose);
  const [pictures, middle, classes, labels] = [picturesPanel(session, actions.go), bench(session, editor, actions), classesPanel(session, editor, actions.choose), labelsPanel(session, editor)];
  const address = (layer) => `#label?${new URLSearchParams({ layer, picture: session.wanted })}`;
  const layers = Object.entries(LAYERS).map(([layer, title]) =>
    el("button", { "aria-pressed": String(layer === session.layer), onclick: () => (location.hash = address(layer)) }, title),
  );
  const releasing = (controls) => (event) => event.target.closest("dialog") || release(event.target.closest(controls));
  fill(root, el("div", { class: "desk", onclick: releasing("button, [type=checkbox], [type=range]"), onchange: releasing("select") },
    el("div", { class: "side" }, el("div", { class: "segments" }, layers), pictures.element),
    middle.element,
    el("div", { class: "side" }, classes.element, labels.element, proposing.element),
  ));

  let [isDue, remembering] = [false, 0];
  const memory = `label.picture.${session.dataset}`;
  const keepPlace = () => (localStorage.setItem(memory, session.wanted), remember({ layer: session.layer, picture: session.wanted }));
  const update = () => {
    isDue = false;
    for (const part of [pictures, middle, classes, labels, proposing]) part.update();
    clearTimeout(remembering);
    remembering = setTimeout(keepPlace, 300); // browsers limit how often the address may change
  };
  session.addEventListener("change", () => (editor.follow(), isDue || ((isDue = true), queueMicrotask(update))), { signal });
  server.addEventListener("back", () => session.show(session.wanted), { signal });
  signal.addEventListener("abort", () => editor.stage.watcher.disconnect());
  listenToKeys(editor, actions, signal);
  const start = [params.get("picture"), session.wanted, localStorage.getItem(memory)].find((name) => session.places.has(name));
  session.show(start ?? session.names[0]);
  if (params.has("model") && !params.has("picture") && session.complete) {
    if (!actions.needsWork(session.places.get(session.wanted))) session.show(session.beside(1, null, actions.needsWork));
    toast(`${params.get("model")} is chosen. Press “This picture” or “All unseen” for its proposals.`);
  }
  keepUp(session, signal);
}

async function keepUp(session, signal) {
  while (!signal.aborted) {
    await new Promise((resolve) => setTimeout(resolve, !session.complete ? 200 : session.batch?.running ? 500 : 1500));
    if (signal.aborted || document.hidden) continue;
    await session.catchUp().catch((error) => {
      if (!(error instanceof ApiError)) throw error;
      if (error.status) toast(error.message, "bad");
    });
  }
}

function actionsOf(session, editor, propose) {
  const needsWork = (place) => ["unseen", "proposed"].includes(session.states[place]);
  const go = (name) => {
    if (name != null && editor.trail) toast(UNFINISHED);
    else session.show(name);
  };
  const actions = {
    propose,
    go,
    needsWork,
    turn: (step) => go(session.beside(step)),
    toWork() {
      if (!session.complete) return toast("The labels are still being read.");
      const name = session.beside(1, session.wanted, needsWork) ?? session.beside(1, null, needsWork);
      if (name == null) toast("Every picture is labelled, or marked as empty.", "good");
      if (name === session.wanted) toast("This is the last picture that needs work.");
      go(name);
    },
    markEmpty() {
      if (editor.trail) return toast(UNFINISHED);
      if (editor.sheet?.rows.some((row) => !row.proposed)) return toast("This picture has labels. Delete them first.");
      if (editor.sheet) editor.sheet.change([], "empty"), actions.turn(1);
    },
    acceptAll() {
      if (editor.sheet) editor.accept(null), actions.turn(1);
    },
    choose(key) {
      if (session.layer === "shapes") return editor.chooseClass(key);
      if (!editor.sheet) return;
      if (editor.sheet.rows[0]?.name === key) editor.accept(null);
      else editor.sheet.change([{ name: key, box: [0, 0, ...session.shown.size] }]);
      actions.turn(1);
    },
    chooseNumber: (at) => at < session.listed.length && actions.choose(session.listed[at].key),
    undo: () => (editor.trail ? editor.remove() : editor.sheet?.undo()),
    redo: () => editor.sheet?.redo(),
    zoomIn: () => editor.stage.zoom(1.5),
    zoomOut: () => editor.stage.zoom(1 / 1.5),
    help: () => showShortcuts(editor, actions),
  };
  return actions;
}
