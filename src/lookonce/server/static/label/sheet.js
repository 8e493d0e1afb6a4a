// One picture's labels, with their history, and the saving of them.

import { answering, put } from "../api.js";

export class Sheet {
  /** `path` is where it is saved, and `onchange` hears of every change to its labels or to how saved they are. */
  constructor(path, stored, onchange) {
    Object.assign(this, { path, onchange });
    this.take(stored);
  }

  /** Start again from what the server has. */
  take({ before = null, locked = null, ...stored }) {
    Object.assign(this, stored, { before, locked, past: [], future: [], isDirty: false, sending: null, error: null, conflict: null });
  }

  get isSaved() {
    return !this.isDirty && !this.sending;
  }

  /** With no rows, only `state` tells a picture that is empty from one that is not yet seen. */
  change(rows, state = "unseen") {
    if (rows.length) state = rows.some((row) => row.proposed) ? "proposed" : "labelled";
    if (state === this.state && JSON.stringify(rows) === JSON.stringify(this.rows)) return;
    this.future = [];
    this.#become({ rows, state }, this.past);
  }

  undo() {
    if (this.past.length) this.#become(this.past.pop(), this.future);
  }

  redo() {
    if (this.future.length) this.#become(this.future.pop(), this.past);
  }

  #become(next, history) {
    history.push({ rows: this.rows, state: this.state });
    Object.assign(this, next, { isDirty: true });
    this.save();
    this.onchange(this);
  }

  /** Settle a conflict by keeping "mine", "theirs" or "both". Undo then gives the other version. */
  resolve(keep) {
    const [{ rows, state }, theirs] = [this, this.conflict];
    const known = new Set(theirs.rows.map((row) => JSON.stringify(row)));
    this.take(theirs);
    if (keep === "theirs") this.past.push({ rows, state });
    else this.change(keep === "mine" ? rows : [...theirs.rows, ...rows.filter((row) => !known.has(JSON.stringify(row)))], state);
    this.onchange(this);
  }

  async save() {
    if (this.isSaving || this.conflict || this.isSaved) return;
    this.isSaving = true;
    try {
      while (!this.isSaved) {
        // A request that got no answer may have been saved, so the same one goes again before any later edit.
        if (!this.sending) [this.sending, this.isDirty] = [{ rows: this.rows, state: this.state, revision: this.revision, original: this.original }, false];
        const { revision, original, notes, size, before = null } = await put(this.path, this.sending);
        Object.assign(this, { revision, original, notes, size, before, sending: null, error: null });
      }
    } catch (error) {
      if (error.status) Object.assign(this, { sending: null, isDirty: true });
      else answering().then(() => setTimeout(() => this.save(), 300));
      if (error.status === 409) Object.assign(this, { conflict: error.details.sheet, error: null });
      else this.error = error.message;
    }
    this.isSaving = false;
    this.onchange(this);
  }
}
