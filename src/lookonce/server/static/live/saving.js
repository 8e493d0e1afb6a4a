// The Download menu. The server writes each file with the code that `find` uses.

import { download, el, fail, fill, icon, toast } from "../dom.js";

const TEXT = [[".jsonl", "Result lines"], [".csv", "Spreadsheet"], [".json", "COCO results"]];
const PICTURE = [".jpg", "Drawn picture"];
const FORMATS = { photo: [...TEXT, PICTURE], camera: [...TEXT, PICTURE], video: [...TEXT, [".txt", "MOT tracks"], [".mp4", "Drawn video"]] };

export class Saving {
  #list = el("div", { class: "menu" });
  #scope = el("p", { class: "muted" });
  #summary = el("summary", { class: "button", "aria-label": "Download" }, icon("M12 4v11m-4.5-4.5L12 15l4.5-4.5M5 20h14"), el("span", {}, "Download"));
  element = el("details", { class: "saving" }, this.#summary, this.#list);
  /** The bar that shows a long download's progress. */
  status = el("div", { class: "row progress", hidden: true });
  #job = null;

  /** `save(ending, progress, signal)` gives {blob, warning}. */
  offer(source, save) {
    this.element.inert = !source;
    if (!source) return void (this.element.open = false);
    const item = ([ending, title]) =>
      el("button", { class: "button quiet", onclick: () => this.#run(source, ending, save).catch(fail) }, title, el("code", {}, ending));
    this.#scope.textContent = source.kind === "video" ? "Every frame of the video, with the present settings." : "";
    fill(this.#list, FORMATS[source.kind].map(item), this.#scope);
  }

  recorded(count) {
    if (this.element.open) this.#scope.textContent = `Results hold ${count.toLocaleString()} frames from the camera. The picture is the latest.`;
  }

  cancel() {
    this.#job?.abort();
  }

  async #run(source, ending, save) {
    this.element.open = false;
    if (this.#job) return toast("One download is already being made.");
    const job = (this.#job = new AbortController());
    const [bar, text] = [el("progress", { class: "grow", max: source.frames ?? 1, "aria-label": "Made" }), el("span", { class: "number" }, `Making ${ending}`)];
    const cancel = source.kind !== "camera" && el("button", { class: "button small", onclick: () => this.cancel() }, "Cancel");
    fill(this.status, text, bar, cancel).hidden = false;
    const progress = (done) => {
      text.textContent = `Making ${ending}: frame ${done.toLocaleString()}`;
      if (source.frames) bar.value = done;
    };
    try {
      const { blob, warning } = await save(ending, progress, job.signal);
      download(blob, `${source.name.replace(/\.[^.]*$/, "")}-found${ending}`);
      if (warning) toast(`The download holds the frames that could be read. ${warning}`, "bad");
    } finally {
      this.#job = null;
      this.status.hidden = true;
    }
  }
}
