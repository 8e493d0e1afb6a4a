// A photo or video as a source. The server decodes it, so the page shows just what `find` sees, in any format.

import { del, post } from "../api.js";
import { Link } from "./link.js";

export class FileSource {
  kind = "photo";
  playing = true;
  ended = false;
  /** About how many frames a video has, or null. */
  frames = null;

  #view;
  #file;
  #upload = null;
  #closed = false;
  #link = null;
  #picture = null;
  #waiting = false; // for the one request that is out
  #changed = null;
  #dueAt = 0;
  #timer = 0;

  constructor(view, file) {
    [this.#view, this.#file, this.name] = [view, file, file.name];
  }

  async open() {
    this.#upload ??= post(`/uploads?${new URLSearchParams({ name: this.name })}`, this.#file);
    const { upload, video, frames, size } = await this.#upload.catch((error) => {
      this.#upload = null;
      throw error;
    });
    Object.assign(this, { key: upload, kind: video ? "video" : "photo", frames, size });
    if (this.#closed) this.#remove();
  }

  connect(model, options) {
    const link = new Link(model, { upload: this.key }, {
      picture: (blob) => {
        this.#picture = createImageBitmap(blob);
        if (this.kind === "photo") this.#picture.then((picture) => link === this.#link && this.#view.show(picture, null));
      },
      line: (line) => this.#picture.then((picture) => link === this.#link && this.#show(picture, line)),
      end: () => this.#stop(),
      error: (message) => {
        if (!this.#picture) return this.#lose(message);
        this.#view.error(message);
        this.#stop();
      },
      lost: (reason) => this.#lose(reason),
    });
    [this.#link, this.#picture, this.#changed, this.#waiting] = [link, null, options, false];
    [this.playing, this.ended] = [this.kind === "video", false];
    this.#ask("next");
  }

  change(options) {
    this.#changed = options;
    if (!this.playing) this.#ask("again");
  }

  toggle() {
    this.playing = !this.playing;
    clearTimeout(this.#timer);
    if (this.playing) this.#ask("next");
  }

  /** On a link of its own, since it goes through the whole file. */
  async save(ending, model, options, progress, signal) {
    const link = new Link(model, { upload: this.key }, {});
    signal.onabort = () => link.close();
    if (this.playing) this.toggle();
    return link.save(ending, progress, options).finally(() => link.close());
  }

  disconnect() {
    clearTimeout(this.#timer);
    this.#link?.close();
    this.#link = null;
  }

  close() {
    this.#closed = true;
    this.disconnect();
    this.#remove();
  }

  #remove() {
    if (this.key) del(`/uploads/${this.key}`, undefined, { keepalive: true }).catch(() => {});
    this.key = this.#upload = null;
  }

  /** The server may no longer have the file, so the next `open` sends it again. */
  #lose(reason) {
    this.#remove();
    this.#view.lost(reason);
  }

  #ask(request) {
    if (this.#waiting || !this.#link) return;
    this.#link.send({ ...this.#changed, [request]: true });
    [this.#waiting, this.#changed, this.#dueAt] = [true, null, performance.now()];
    if (!this.playing) this.#view.busy();
  }

  /** Every frame is shown, and none sooner than a player would. */
  #show(picture, line) {
    this.#waiting = false;
    this.#view.show(picture, line);
    if (this.playing) this.#timer = setTimeout(() => this.#ask("next"), this.#dueAt + 1000 * line.duration - performance.now());
    else if (this.#changed) this.#ask("again");
  }

  #stop() {
    [this.#waiting, this.playing, this.ended] = [false, false, true];
    this.#view.stopped();
    if (this.#changed) this.#ask("again");
  }
}
