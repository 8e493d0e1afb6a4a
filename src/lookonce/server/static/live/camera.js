// The camera as a source. Each frame that is sent is kept until its result comes, and the two are shown together.

import { el } from "../dom.js";
import { Link } from "./link.js";

/** On a slow network, frames are passed over here rather than queued on the way. */
const MOST_UNANSWERED = 4;
const QUALITY = 0.9;

const CAUSES = {
  NotAllowedError: "This page may not use the camera. Allow it in the site settings, beside the address, and try again.",
  NotFoundError: "No camera was found. Connect one and try again.",
  NotReadableError: "The camera could not be started. Another program may be using it.",
};

export class Camera {
  kind = "camera";
  name = "camera";
  playing = true;
  /** Whether it faces the user, who then expects a mirror. */
  mirror = true;
  /** How many cameras there are. */
  count = 1;

  #view;
  #video = el("video", { playsinline: true });
  #device = null;
  #closed = false;
  #link = null;
  #sent = new Map(); // by frame number
  #spare = [];
  #shown = null;
  #number = 0;
  #newest = null; // the camera's latest frame, until it is sent
  #workMs = 0;
  #periodMs = 33;
  #freeAt = 0;

  constructor(view) {
    this.#view = view;
    this.#video.muted = true;
  }

  get size() {
    return [this.#video.videoWidth, this.#video.videoHeight];
  }

  async open() {
    if (this.#video.srcObject?.active) return;
    if (!navigator.mediaDevices) throw new Error("Browsers give the camera only to HTTPS pages. Start `lookonce serve --phone`.");
    const which = this.#device ? { deviceId: { exact: this.#device } } : { facingMode: "user" };
    this.#device = null;
    const stream = await navigator.mediaDevices.getUserMedia({ video: { width: 640, ...which } }).catch((error) => {
      throw new Error(CAUSES[error.name] ?? error.message);
    });
    this.#release();
    this.#video.srcObject = stream;
    if (this.#closed) return this.#release();
    const [track] = stream.getVideoTracks();
    track.onended = () => this.#view.lost("The camera was unplugged or turned off.");
    this.mirror = track.getSettings().facingMode !== "environment";
    this.#periodMs = 1000 / (track.getSettings().frameRate || 30);
    this.count = (await cameras()).length;
    await this.#video.play();
    const watch = (now, { presentationTime }) => {
      if (this.#video.srcObject !== stream) return;
      this.#video.requestVideoFrameCallback(watch);
      this.#newest = Math.min(now, presentationTime);
      this.#offer();
    };
    this.#video.requestVideoFrameCallback(watch);
  }

  /** The next `open` takes the next camera. */
  async turn() {
    const ids = (await cameras()).map((camera) => camera.deviceId);
    const current = this.#video.srcObject?.getVideoTracks()[0].getSettings().deviceId;
    this.#device = ids[(ids.indexOf(current) + 1) % ids.length];
    this.#release();
  }

  connect(model, options) {
    this.#link = new Link(model, { name: this.name, record: 1 }, {
      line: (line) => this.#show(line),
      error: (message, frame) => (this.#answered(frame), this.#view.error(message)),
      lost: this.#view.lost,
    });
    this.#link.send(options);
    this.#sent.clear();
    [this.#number, this.#workMs, this.#shown, this.playing] = [0, 0, null, true];
  }

  change(options) {
    this.#link?.send({ ...options, again: !this.playing && this.#shown !== null });
  }

  toggle() {
    this.playing = !this.playing;
  }

  /** No frame is sent meanwhile, so a picture is of the frame that is shown. */
  async save(ending, model, options, progress) {
    const wasPlaying = this.playing;
    this.playing = false;
    return this.#link.save(ending, progress).finally(() => (this.playing ||= wasPlaying));
  }

  disconnect() {
    this.#link?.close();
    this.#link = null;
  }

  close() {
    this.#closed = true;
    this.disconnect();
    this.#release();
  }

  #release() {
    this.#video.srcObject?.getTracks().forEach((track) => track.stop());
    this.#video.srcObject = null;
  }

  /**
   * The last frame before the model is free is encoded and sent while it still works, so it never waits for one.
   * Earlier ones would only be dropped by the server.
   */
  #offer() {
    if (!this.playing || this.#newest === null || !this.#link?.isOpen || !this.#video.videoWidth) return;
    const [now, unanswered] = [performance.now(), this.#sent.size];
    if (unanswered && (!this.#workMs || unanswered >= MOST_UNANSWERED || now + this.#periodMs < this.#freeAt)) return;
    const canvas = this.#spare.pop() ?? el("canvas");
    const { videoWidth: width, videoHeight: height } = this.#video;
    if (canvas.width !== width || canvas.height !== height) Object.assign(canvas, { width, height });
    canvas.getContext("2d", { alpha: false, willReadFrequently: true }).drawImage(this.#video, 0, 0);
    this.#link.send({ time: Math.round(this.#newest) / 1000 });
    this.#link.send(jpeg(canvas));
    this.#sent.set(this.#number++, { canvas, since: this.#newest });
    if (!unanswered) this.#freeAt = performance.now() + this.#workMs;
    this.#newest = null;
  }

  /** Forget the frames up to this one, and give it. */
  #answered(frame) {
    const kept = this.#sent.get(frame);
    for (const [number, { canvas }] of this.#sent) {
      if (number <= frame) this.#sent.delete(number);
      if (number < frame) this.#spare.push(canvas);
    }
    return kept;
  }

  #show(line) {
    const kept = this.#answered(line.frame);
    if (kept) {
      if (this.#shown) this.#spare.push(this.#shown);
      this.#shown = kept.canvas;
      // It follows a fall at once: sending early costs a dropped frame, and sending late an idle model.
      this.#workMs = Math.min(line.ms, this.#workMs ? 0.7 * this.#workMs + 0.3 * line.ms : Infinity) || 1;
      this.#freeAt = performance.now() + this.#workMs;
      if (!this.#sent.size) this.#offer();
    }
    this.#view.show(this.#shown, line, kept?.since);
  }
}

const cameras = async () => (await navigator.mediaDevices.enumerateDevices()).filter(({ kind }) => kind === "videoinput");

/** `toBlob` would wait until the page is idle, which a busy one seldom is. */
function jpeg(canvas) {
  const text = atob(canvas.toDataURL("image/jpeg", QUALITY).split(",")[1]);
  const bytes = new Uint8Array(text.length);
  for (let at = 0; at < text.length; at++) bytes[at] = text.charCodeAt(at);
  return bytes;
}
