// Shows a camera or a photo, hands its pixels to detector.js, and draws what comes back.

import { download, el, empty, fail, fill, icon, percent, slider } from "./dom.js";
import { classColour, drawResult } from "./overlay.js";

const part = (id) => document.getElementById(id);
const [stage, video, photo, overlay] = ["stage", "video", "photo", "overlay"].map(part);
const say = (...content) => {
  fill(part("notice"), content.length > 0 && empty(...content)).hidden = !content.length;
};
const spinner = () => el("span", { class: "spinner" });

let model, detector, threshold;
/** What is shown: {name, file} or {name, stream, flip, canTurn}. It is `seen` once the detector has its pixels. */
let source = null;
let line = null;
let looking = false;
let facing = "environment";

/** Resolves to whether the page's files are kept on this device. They are fetched once, by offline.js. */
async function keepOffline() {
  const workers = navigator.serviceWorker; // only on HTTPS
  if (!workers) return false;
  const reloadForNewExport = () => workers.addEventListener("controllerchange", () => location.reload());
  if (workers.controller?.scriptURL === new URL("offline.js", location).href) {
    reloadForNewExport();
    workers.ready.then((registration) => registration.update()).catch(() => {}); // there may be no network
    return true;
  }
  const bar = el("progress", { "aria-label": "Download" });
  say("Fetching the model", "This happens once. After it, the page needs no network.", bar);
  workers.onmessage = ({ data }) => (bar.value = data);
  const { active, installing, waiting } = await workers.register("offline.js", { updateViaCache: "none" });
  const worker = active ?? installing ?? waiting;
  while (!["activated", "redundant"].includes(worker.state)) {
    await new Promise((resolve) => worker.addEventListener("statechange", resolve, { once: true }));
  }
  reloadForNewExport();
  return worker.state === "activated";
}

/** Gives a function that sends one message to the detector and resolves to its reply. */
function startDetector() {
  const worker = new Worker("detector.js", { type: "module" });
  return (message, transfer = []) =>
    new Promise((resolve, reject) => {
      worker.onmessage = ({ data }) => ("error" in data ? reject(new Error(data.error)) : resolve(data));
      worker.onerror = (event) => reject(new Error(event.message ?? "A file of this page is missing."));
      worker.postMessage(message, transfer);
    });
}

/** One picture at a time: a camera's frames in between are dropped, and so are a slider's positions. */
async function look() {
  if (looking) return;
  looking = true;
  let done = {};
  while (source && !document.hidden && (source.stream || source !== done.source || threshold !== done.threshold)) {
    const again = source.seen;
    done = { source, threshold };
    try {
      if (source.stream) await nextFrame();
      if (source !== done.source) continue;
      const began = performance.now();
      const frame = source.stream && (await createImageBitmap(video));
      const picture = frame || (again ? null : source.file);
      const rows = await detector({ picture, threshold: done.threshold }, frame ? [frame] : []);
      done.source.seen = true;
      if (source === done.source) showRows(rows, performance.now() - began);
    } catch (error) {
      if (source !== done.source) continue;
      show(null);
      say(`${done.source.name} could not be used`, error.message);
    }
  }
  looking = false;
}

/** A camera that is switched off sends no more, hence the limit. */
const nextFrame = () => new Promise((resolve) => (video.requestVideoFrameCallback?.(resolve), setTimeout(resolve, 60)));

function showRows({ width, height, boxes, scores, classes, points, crowded }, milliseconds) {
  const numbers = (array, at, count) => Array.from(array.subarray(at * count, (at + 1) * count), (x) => +x.toFixed(3));
  const count = points && points.length / scores.length / 2;
  const found = Array.from(scores, (score, at) => ({
    name: model.classes[classes[at]],
    score: +score.toFixed(6),
    box: numbers(boxes, at, 4),
    points: points && Array.from({ length: count }, (_, point) => numbers(points, at * count + point, 2)),
  }));
  const skeletons = model.skeleton ? Object.fromEntries(model.classes.map((name) => [name, model.skeleton])) : undefined;
  line = { source: source.name, frame: 0, time: null, width, height, model: model.name, found, skeletons, version: 1 };
  part("speed").textContent = `${Math.round(milliseconds)} ms`;
  part("crowded").hidden = !crowded?.[0];
  say();
  draw();
}

function draw() {
  overlay.hidden = part("save").disabled = !line;
  const counts = new Map();
  for (const { name } of line?.found ?? []) counts.set(name, (counts.get(name) ?? 0) + 1);
  const chip = ([name, count]) =>
    el("span", {}, el("i", { class: "swatch", style: { "--colour": classColour(name) } }), el("span", { class: "clip" }, name), el("b", {}, count));
  fill(part("counts"), [...counts].sort((a, b) => b[1] - a[1]).map(chip));
  part("total").textContent = line ? `${line.found.length} found` : "No results yet";
  if (!line) return;
  const scale = devicePixelRatio * Math.min(stage.clientWidth / line.width, stage.clientHeight / line.height);
  Object.assign(overlay, { width: Math.max(1, Math.round(line.width * scale)), height: Math.max(1, Math.round(line.height * scale)) });
  drawResult(overlay.getContext("2d"), line, { scale, unit: devicePixelRatio, flip: source.flip });
}

function show(next) {
  for (const track of source?.stream?.getTracks() ?? []) track.stop();
  URL.revokeObjectURL(photo.src);
  [source, line] = [next, null];
  video.srcObject = source?.stream ?? null;
  video.classList.toggle("flipped", Boolean(source?.flip));
  if (source?.file) photo.src = URL.createObjectURL(source.file);
  [video.hidden, photo.hidden, turn.hidden] = [!source?.stream, !source?.file, !source?.canTurn];
  camera.ariaPressed = String(Boolean(source?.stream));
  part("speed").textContent = "";
  part("crowded").hidden = true;
  if (source) say("Looking", spinner());
  else say("Start the camera, or choose a photo", finds());
  draw();
}

function finds() {
  const more = model.classes.length - 6;
  return `This model knows: ${model.classes.slice(0, 6).join(", ")}${more > 0 ? ` and ${more} more` : ""}.`;
}

async function startCamera() {
  show(null); // a phone opens one camera at a time
  if (!navigator.mediaDevices) return say("The camera needs HTTPS", "Open this page by an https:// address. Photos work without.");
  camera.disabled = true;
  try {
    const width = model.size > 640 ? 1280 : 640;
    const stream = await navigator.mediaDevices.getUserMedia({ video: { facingMode: facing, width: { ideal: width } } });
    const [track] = stream.getVideoTracks();
    const cameras = (await navigator.mediaDevices.enumerateDevices()).filter(({ kind }) => kind === "videoinput");
    track.onended = () => (show(null), say("The camera has stopped", "It was unplugged, or another app took it."));
    show({ name: "camera", stream, flip: track.getSettings().facingMode === "user", canTurn: cameras.length > 1 });
    await video.play();
    look();
  } catch (error) {
    if (error.name === "AbortError" && source?.file) return; // a photo was chosen meanwhile
    const causes = { NotAllowedError: "Allow this page to use the camera, then try again.", NotFoundError: "This device has no camera." };
    show(null);
    say("The camera did not start", causes[error.name] ?? error.message);
  } finally {
    camera.disabled = false;
  }
}

function showPhoto(file) {
  if (!file || picker.disabled) return;
  show({ name: file.name, file });
  picker.value = "";
  look();
}

const button = (title, shape, onclick) => el("button", { class: "button grow", disabled: true, onclick }, icon(shape), title);
const picker = el("input", { type: "file", accept: "image/*", hidden: true, disabled: true, onchange: () => showPhoto(picker.files[0]) });
const camera = button("Camera", "M3 7h12v10H3zM15 11l6-3v8l-6-3", () => (source?.stream ? show(null) : startCamera()));
const choose = button("Photo", "M4 5h16v14H4zM4 16l5-5 4 4 2-2 5 5M15.5 9h.01", () => picker.click());
const turn = button("Turn", "M4 9h15l-3-3M20 15H5l3 3", () => ((facing = facing === "user" ? "environment" : "user"), startCamera()));
const least = slider("Threshold", {
  min: 0, max: 1, step: 0.001, value: 0, refused: " ",
  format: percent,
  oninput: (value) => ((threshold = value), look()),
});
least.onkeydown = ({ key, target }) => {
  const way = { ArrowRight: 1, ArrowUp: 1, ArrowLeft: -1, ArrowDown: -1 }[key];
  if (way) target.stepUp(9 * way); // with the browser's own step, a hundredth
};

turn.hidden = true;
fill(part("controls"), el("div", { class: "row" }, camera, choose, turn, picker), least);
part("save").onclick = () => download(new Blob([`${JSON.stringify(line)}\n`]), "results.jsonl");
new ResizeObserver(draw).observe(stage);
document.addEventListener("visibilitychange", look);
addEventListener("dragover", (event) => event.preventDefault());
addEventListener("drop", (event) => (event.preventDefault(), showPhoto(event.dataTransfer.files[0])));
addEventListener("unhandledrejection", (event) => fail(event.reason));

try {
  say("Starting", spinner());
  const kept = await keepOffline().catch(() => false);
  Object.assign(part("offline"), { hidden: false, className: `badge ${kept ? "good" : "warn"}` });
  part("offline").textContent = kept ? "Works offline" : "Needs the network";
  say("Starting the model", spinner());
  model = await (await fetch("model.json")).json();
  document.title = part("name").textContent = model.name.replace(/@\w+$/, "");
  detector = startDetector();
  await detector({ start: true });
  least.set({ value: (threshold = model.threshold) });
  for (const control of [camera, choose, turn, picker]) control.disabled = false;
  show(null);
} catch (error) {
  say("The model did not start", error.message, "Reload the page to try again.");
}
