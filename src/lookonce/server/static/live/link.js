// One WebSocket to /stream/MODEL.

import { ApiError } from "../api.js";

export class Link {
  #socket;
  #unsent = [];
  #pieces = [];
  #error = null;
  #saving = null;

  /**
   * `on.line(line)`, `on.picture(blob)`, `on.end()` and `on.error(message, frame)` get what the server says.
   * `on.lost(message)` is called if it closes the link: with its reason, or with null if it just went away.
   */
  constructor(model, query, on) {
    const address = `${location.origin.replace("http", "ws")}/stream/${encodeURIComponent(model)}?${new URLSearchParams(query)}`;
    this.#socket = Object.assign(new WebSocket(address), {
      onopen: () => this.#unsent.splice(0).forEach((message) => this.send(message)),
      onmessage: ({ data }) => this.#hear(data, on),
      onclose: ({ code }) => {
        const reason = code === 1008 ? this.#error : null;
        this.#saving?.reject(new ApiError(reason ?? "The server stopped before the download was ready.", 0));
        on.lost?.(reason);
      },
    });
  }

  get isOpen() {
    return this.#socket.readyState === WebSocket.OPEN;
  }

  /** Bytes are a frame. Anything else is sent as JSON. */
  send(message) {
    if (this.isOpen) this.#socket.send(message instanceof Uint8Array ? message : JSON.stringify(message));
    else this.#unsent.push(message);
  }

  /** Gives {blob, warning}. `progress` gets the count of frames that are done. */
  save(ending, progress, options = {}) {
    this.send({ ...options, save: ending });
    const saved = new Promise((resolve, reject) => (this.#saving = { resolve, reject, progress }));
    return saved.finally(() => ((this.#saving = null), (this.#pieces = [])));
  }

  close() {
    const socket = Object.assign(this.#socket, { onmessage: null, onclose: null, onopen: () => socket.close() });
    if (this.isOpen) socket.close();
    this.#saving?.reject(new DOMException("The download was cancelled.", "AbortError"));
  }

  #hear(data, on) {
    if (data instanceof Blob) return this.#saving ? this.#pieces.push(data) : on.picture(data);
    const message = JSON.parse(data);
    if ("found" in message) on.line(message);
    else if ("progress" in message) this.#saving.progress(message.progress);
    else if ("saved" in message) this.#saving.resolve({ blob: new Blob(this.#pieces), warning: message.warning });
    else if ("end" in message) on.end();
    else if (this.#saving && message.frame == null) this.#saving.reject(new ApiError(message.error, 400));
    else on.error?.((this.#error = message.error), message.frame);
  }
}
