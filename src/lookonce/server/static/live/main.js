// The Live page: any model on a camera, a photo or a video.

import { answering, get, request } from "../api.js";
import { el, empty, fill, icon, toast } from "../dom.js";
import { Camera } from "./camera.js";
import { Controls } from "./controls.js";
import { FileSource } from "./file.js";
import { Findings } from "./findings.js";
import { Saving } from "./saving.js";
import { Transport } from "./transport.js";
import { Viewer } from "./viewer.js";

const SOURCES = {
  Camera: "M3 8a2 2 0 0 1 2-2h9a2 2 0 0 1 2 2v8a2 2 0 0 1-2 2H5a2 2 0 0 1-2-2zM16 10.5l5-3v9l-5-3",
  Photo: "M4 6a2 2 0 0 1 2-2h12a2 2 0 0 1 2 2v12a2 2 0 0 1-2 2H6a2 2 0 0 1-2-2zM4 16l5-5 5 5 2-2 4 4M15 8.5h.01",
  Video: "M4 6a2 2 0 0 1 2-2h12a2 2 0 0 1 2 2v12a2 2 0 0 1-2 2H6a2 2 0 0 1-2-2zM10 9v6l5-3z",
};
/** Pickers hide what the system does not know for a photo or video, though the server reads it. */
const ACCEPTED = { Photo: "image/*,.heic,.heif,.avif,.tif,.tiff,.jp2,.mpo", Video: "video/*,.mkv,.avi,.mpg,.ts,.mts,.m2ts,.wmv,.flv,.mxf,.y4m,.gif" };
const STAGES = { candidates: "candidates", passed: "pass the threshold", kept: "after suppression" };
/** Text cannot be read at the frame rate, and laying it out takes time from the model. */
const PANELS_MS = 150;

/** These outlast a visit to another page. */
const last = { model: null, file: null };

export async function mount(root, { params, signal, remember }) {
  const sample = async () => new File([await (await request("GET", "/sample.jpg")).blob()], "sample.jpg");
  const [{ models }, file] = await Promise.all([get("/models"), last.file ?? sample()]);
  signal.throwIfAborted();
  new Live(root, signal, remember).begin(models, params.get("model"), file);
}

class Live {
  #viewer = new Viewer((point) => this.#traits?.points && this.#controls.point(point));
  #controls = new Controls(() => this.#start(), () => this.#change());
  #findings = new Findings();
  #saving = new Saving();
  #transport = new Transport();
  #sources = el("div", { class: "segments sources" });
  #stages = el("div", { class: "segments stages", hidden: true });
  #remember;
  #source = null;
  #traits = null;
  #line = null;
  #turn = 0;
  #panelsTimer = null;

  /** What a source tells the page. */
  #view = {
    show: (picture, line, since) => this.#show(picture, line, since),
    busy: () => this.#viewer.busy(true),
    stopped: () => (this.#viewer.busy(false), this.#fitTransport()),
    error: (message) => toast(message, "bad"),
    lost: (reason) => (reason ? this.#fail("This could not be shown", reason) : this.#resume()),
  };

  constructor(root, signal, remember) {
    this.#remember = remember;
    const picker = el("input", { type: "file", hidden: true, onchange: () => (this.#openFile(picker.files[0]), (picker.value = "")) });
    const choose = (name) => (name === "Camera" ? this.#use(new Camera(this.#view)) : Object.assign(picker, { accept: ACCEPTED[name] }).click());
    fill(this.#sources, Object.entries(SOURCES).map(([name, path]) => el("button", { name, onclick: () => choose(name) }, icon(path), name)));
    const look = (stage) => ((this.#viewer.stage = stage), this.#viewer.draw(), this.#showPanels());
    fill(this.#stages, Object.entries(STAGES).map(([name, title]) => el("button", { name, onclick: () => look(name) }, el("b", { class: "number" }), title)));
    const tools = el("div", { class: "tools" }, this.#sources, el("span", { class: "muted grow clip hint" }, "or drop a file here"), this.#saving.element, picker);
    const main = el("div", { class: "main" }, tools, this.#saving.status, this.#viewer.element, this.#stages, this.#transport.element);
    fill(root, el("div", { class: "split" }, main, el("div", { class: "side" }, this.#controls.element, this.#findings.elements)));

    const on = (name, listener) => addEventListener(name, listener, { signal });
    on("dragover", (event) => event.preventDefault());
    on("drop", (event) => (event.preventDefault(), this.#openFile(event.dataTransfer.files[0])));
    on("paste", (event) => this.#openFile(event.clipboardData.files[0]));
    on("click", (event) => this.#saving.element.contains(event.target) || (this.#saving.element.open = false));
    on("keydown", (event) => event.key === "Escape" && (this.#saving.element.open = false));
    on("pagehide", () => this.#source?.close());
    on("pageshow", (event) => event.persisted && location.reload());
    signal.addEventListener("abort", () => this.#close());
  }

  begin(models, wanted, file) {
    if (!this.#controls.list(models, wanted ?? last.model) && wanted) toast(`There is no model “${wanted}” here.`, "bad");
    this.#openFile(file);
  }

  #close() {
    this.#turn++;
    this.#saving.cancel();
    this.#source?.close();
    this.#source = null;
    clearTimeout(this.#panelsTimer);
  }

  #openFile(file) {
    if (file) this.#use(new FileSource(this.#view, (last.file = file)));
  }

  #use(source) {
    this.#saving.cancel();
    this.#source?.close();
    this.#source = source;
    this.#viewer.show(null, null);
    this.#start();
  }

  /** Open the source and load the model, unless the user has chosen others meanwhile. */
  async #start() {
    const [turn, source, { name, megabytes }] = [this.#halt(), this.#source, this.#controls.model];
    const keep = this.#traits?.name === name;
    const wait = (...words) => this.#viewer.say(el("div", { class: "empty waiting" }, el("span", { class: "spinner" }), words.map((text) => el("p", {}, text))));
    last.model = name;
    this.#remember({ model: name });
    if (!keep) this.#controls.wait();
    this.#fitTransport();
    let title = source.kind === "camera" ? "The camera is not available" : "This file could not be opened";
    try {
      wait(source.kind === "camera" ? "Waiting for the camera. The browser may ask to allow it." : `Opening ${source.name}`);
      await source.open();
      if (turn !== this.#turn) return;
      title = "This model could not be loaded";
      wait(megabytes ? `Downloading ${name} (${Math.ceil(megabytes)} MB). This happens once.` : `Loading ${name}`);
      const traits = await get(`/models/${encodeURIComponent(name)}`);
      const listed = megabytes ? await get("/models") : null;
      if (turn !== this.#turn) return;
      if (listed) this.#controls.list(listed.models, name);
      this.#traits = { ...traits, name };
      wait(`Starting ${traits.model}`);
    } catch (error) {
      if (turn === this.#turn) error.status === 0 ? this.#resume() : this.#fail(title, error.message);
      return;
    }
    this.#controls.fit(this.#traits, { keep, source });
    this.#viewer.element.classList.toggle("pointing", this.#traits.points);
    source.connect(name, this.#controls.options);
    this.#saving.offer(source, (ending, progress, signal) => {
      const saved = source.save(ending, name, this.#controls.options, progress, signal);
      this.#fitTransport();
      return saved.finally(() => this.#fitTransport());
    });
    this.#fitTransport();
  }

  /** Leave whatever was running or starting. */
  #halt() {
    this.#source.disconnect();
    this.#saving.offer(null);
    this.#line = null;
    this.#showPanels();
    return ++this.#turn;
  }

  #fail(title, message) {
    this.#halt();
    this.#viewer.say(empty(title, message, el("button", { class: "button primary", onclick: () => this.#start() }, "Try again")));
  }

  async #resume() {
    const turn = this.#halt();
    this.#viewer.say(empty("Waiting for the server", "This page carries on as soon as it answers."));
    await new Promise((resolve) => setTimeout(resolve, 500));
    await answering();
    if (turn === this.#turn) this.#start();
  }

  #change() {
    if (this.#controls.options.stages && this.#stages.hidden) this.#viewer.stage = "candidates";
    this.#source.change(this.#controls.options);
  }

  #fitTransport() {
    const source = this.#source;
    if (!source) return;
    const then = (act) => () => (act(), this.#fitTransport(), this.#viewer.draw());
    this.#viewer.flip = Boolean(source.mirror);
    for (const button of this.#sources.children) button.ariaPressed = button.name.toLowerCase() === source.kind;
    this.#transport.fit(source, {
      toggle: then(() => source.toggle()),
      mirror: then(() => (source.mirror = !source.mirror)),
      restart: () => this.#start(),
      turn: () => source.turn().then(() => source === this.#source && this.#start()),
    });
    this.#transport.show(source, this.#line);
  }

  /** `since` is when the camera gave the frame. */
  #show(picture, line, since) {
    this.#viewer.show(picture, (this.#line = line));
    if (!line) return;
    this.#transport.tick();
    this.#viewer.element.dispatchEvent(new CustomEvent("shown", { bubbles: true, detail: { line, since } }));
    this.#panelsTimer ??= setTimeout(() => this.#showPanels(), this.#source.playing ? PANELS_MS : 0);
  }

  #showPanels() {
    const line = this.#line;
    this.#panelsTimer = null;
    this.#findings.show(line);
    this.#transport.show(this.#source, line);
    if (line?.recorded) this.#saving.recorded(line.recorded);
    this.#stages.hidden = !line?.stages;
    for (const button of line?.stages ? this.#stages.children : []) {
      button.firstChild.textContent = (line.stages[button.name] ?? line.found.length).toLocaleString();
      button.ariaPressed = button.name === this.#viewer.stage;
    }
  }
}
