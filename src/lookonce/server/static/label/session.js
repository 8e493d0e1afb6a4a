// What the page knows of one layer of the dataset, kept in step with the server. It fires "change".

import { get, post, request } from "../api.js";
import { PALETTE } from "../scheme.js";
import { Sheet } from "./sheet.js";

export const STATES = { unseen: "Not yet seen", proposed: "Proposals waiting", labelled: "Labelled", empty: "Empty" };
const BY_LETTER = Object.fromEntries(Object.keys(STATES).map((state) => [state[0], state]));
/** So many pictures keep their undo history. */
const SHEETS_KEPT = 300;

export class Session extends EventTarget {
  /** The picture on show: {name, sheet, image, size, error}. It is null while there is none. */
  shown = null;
  /** The name of the picture that is on show, or on its way. */
  wanted = null;
  filter = { state: "", text: "" };
  /** Says whether the user is in the middle of changing the picture on show. */
  isBusy = () => false;
  /** Whether the server no longer has this dataset, while edits of it are unsaved. */
  isOrphan = false;
  #sheets = new Map();
  #images = new Map();
  #revisions = new Map();
  #classesAt = -1;

  constructor(overview) {
    super();
    this.#take(overview);
  }

  #take({ names, states, changed, classes, ...overview }) {
    Object.assign(this, overview, { names, states: [...states].map((letter) => BY_LETTER[letter] ?? "unread") });
    this.places = new Map(names.map((name, place) => [name, place]));
    this.#classesAt = -1;
    this.takeClasses({ classes, revision: overview.revision });
    for (const sheet of this.unsaved) this.#mark(sheet);
  }

  takeClasses({ classes, revision }) {
    if (revision < this.#classesAt) return; // an older answer that came late
    this.#classesAt = revision;
    const coloured = classes.map((one, place) => [one.key, { ...one, colour: PALETTE[place % PALETTE.length] }]);
    // New ones rebuild the panels, and a click on a button that is replaced meanwhile is lost.
    if (!this.classes || JSON.stringify(coloured) !== JSON.stringify([...this.classes])) this.classes = new Map(coloured);
    this.changed();
  }

  changed() {
    this.dispatchEvent(new Event("change"));
  }

  path(route, more = {}) {
    return `/label/${route}?${new URLSearchParams({ layer: this.layer, ...more })}`;
  }

  classOf(row) {
    return this.classes.get(row.name) ?? { key: row.name, name: row.name, colour: "#fff" };
  }

  get listed() {
    return [...this.classes.values()].filter((one) => one.listed);
  }

  get unsaved() {
    return [...this.#sheets.values()].filter((sheet) => !sheet.isSaved);
  }

  /** The sheet on show, if it may be changed now. */
  get editable() {
    const { name, sheet, image } = this.shown ?? {};
    return name === this.wanted && image && !this.isOrphan && !sheet.locked && !sheet.conflict ? sheet : null;
  }

  async changeClass(body) {
    const answer = await post(this.path("classes"), body);
    this.takeClasses(answer);
    return answer.key;
  }

  passes(place) {
    const { state, text } = this.filter;
    return (!state || this.states[place] === state) && (!text || this.names[place].toLowerCase().includes(text));
  }

  /** The name of the nearest picture in a direction that passes a test. */
  beside(step, from = this.wanted, test = (place) => this.passes(place)) {
    for (let place = (this.places.get(from) ?? -1) + step; place >= 0 && place < this.names.length; place += step) {
      if (test(place)) return this.names[place];
    }
  }

  async show(name) {
    if (name == null) return;
    this.wanted = name;
    this.changed();
    const [sheet, picture] = await Promise.allSettled([this.#sheet(name), this.#image(name)]);
    if (name !== this.wanted) return;
    const error = (sheet.reason ?? picture.reason)?.message;
    this.shown = error ? { name, error } : { name, sheet: sheet.value, ...picture.value };
    this.changed();
    this.#look(name);
  }

  /** Fetch the pictures round one, and forget the others. */
  async #look(name) {
    const next = this.beside(1, name);
    const near = [name, next, next && this.beside(1, next), this.beside(-1, name)].filter(Boolean);
    for (const [other, image] of this.#images) {
      if (near.includes(other)) continue;
      this.#images.delete(other);
      image.then((picture) => URL.revokeObjectURL(picture.image.src), () => {});
    }
    for (const [other, sheet] of this.#sheets) {
      const isSpare = this.#sheets.size > SHEETS_KEPT || !(sheet.past.length || sheet.future.length);
      if (isSpare && sheet.isSaved && !near.includes(other)) this.#sheets.delete(other);
    }
    await new Promise((resolve) => requestAnimationFrame(() => setTimeout(resolve))); // painting comes first
    for (const other of near.slice(1)) if (name === this.wanted) await Promise.allSettled([this.#sheet(other), this.#image(other)]);
  }

  #image(name) {
    const load = async () => {
      const response = await request("GET", this.path("picture", { name }));
      const image = Object.assign(new Image(), { src: URL.createObjectURL(await response.blob()), alt: name, draggable: false });
      await image.decode();
      return { image, size: response.headers.get("picture-size").split("x").map(Number) };
    };
    if (!this.#images.has(name)) this.#images.set(name, load().catch((error) => (this.#images.delete(name), Promise.reject(error))));
    return this.#images.get(name);
  }

  /** A kept one, unless it is behind the server's and has no change of its own. */
  async #sheet(name) {
    const mayRenew = (sheet) => sheet.isSaved && this.#isBehind(sheet) && !(sheet === this.shown?.sheet && this.isBusy());
    if (this.#sheets.has(name) && !mayRenew(this.#sheets.get(name))) return this.#sheets.get(name);
    const [path, edition] = [this.path("sheet", { name }), this.edition];
    const stored = { ...(await get(path)), edition };
    const kept = this.#sheets.get(name);
    if (!kept) this.#sheets.set(name, new Sheet(path, stored, (sheet) => (this.#mark(sheet), this.changed())));
    else if (kept.revision === stored.revision && kept.original === stored.original) Object.assign(kept, { edition, notes: stored.notes });
    else if (mayRenew(kept)) kept.take(stored);
    return this.#sheets.get(name);
  }

  #isBehind(sheet) {
    return sheet.edition !== this.edition || sheet.revision < (this.#revisions.get(sheet.name) ?? 0);
  }

  #mark({ name, state }) {
    if (this.places.has(name)) this.states[this.places.get(name)] = state;
  }

  /** Learn what other tabs, other servers and the background have done. */
  async catchUp() {
    const none = (error) => (error.status === 404 ? {} : Promise.reject(error)); // it was started with no dataset
    const news = await get(this.path("changes", { since: this.revision })).catch(none);
    const isOrphan = news.dataset !== this.dataset;
    if (isOrphan && !this.unsaved.length) return location.reload();
    if (this.isOrphan !== (this.isOrphan = isOrphan)) {
      if (!isOrphan) for (const sheet of this.unsaved) Object.assign(sheet, { conflict: null }).save();
      this.changed();
    }
    if (isOrphan) return;
    if (news.edition !== this.edition) {
      if (this.complete) this.#images.clear();
      this.#take(await get(this.path("overview")));
      return this.show(this.places.has(this.wanted) ? this.wanted : this.names[0]);
    }
    const isNews = news.revision !== this.revision || JSON.stringify(news.batch) !== JSON.stringify(this.batch);
    for (const [name, state, revision] of news.changed) {
      const sheet = this.#sheets.get(name);
      this.#revisions.set(name, revision);
      this.#mark(sheet && (!sheet.isSaved || sheet.revision >= revision) ? sheet : { name, state });
    }
    Object.assign(this, { revision: news.revision, batch: news.batch });
    if (isNews) this.takeClasses(news);
    if (this.shown?.sheet && this.#isBehind(this.shown.sheet)) await this.show(this.wanted);
  }
}
