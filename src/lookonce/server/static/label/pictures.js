// The list of pictures, which has elements only for the lines in sight.

import { post } from "../api.js";
import { counted, el, toast } from "../dom.js";
import { iconButton, refill } from "./parts.js";
import { STATES } from "./session.js";

const LINE = 32;

/** `go` gets the name of a picture that is chosen. */
export function picturesPanel(session, go) {
  let [places, followed] = [[], null];
  const narrow = (change) => {
    Object.assign(session.filter, change);
    followed = null;
    if (change.state && !session.passes(session.places.get(session.wanted))) go(session.beside(1, null));
    session.changed();
  };
  const options = ["", ...Object.keys(STATES)].map((value) => el("option", { value, selected: value === session.filter.state }));
  const filter = el("select", { "aria-label": "Show", onchange: () => narrow({ state: filter.value }) }, options);
  const search = el("input", {
    type: "search",
    value: session.filter.text,
    placeholder: "Find by name",
    "aria-label": "Find by name",
    oninput: () => narrow({ text: search.value.trim().toLowerCase() }),
    onkeydown: (event) => event.key === "Enter" && (go(session.names[places[0]]), search.blur(), event.stopPropagation()),
  });
  const reread = async () => {
    await post("/label/reread");
    await session.catchUp();
    toast(`The folder has ${counted(session.names.length, "picture")}.`);
  };
  const shares = Object.fromEntries(["labelled", "empty", "proposed"].map((state) => [state, el("span", { class: state })]));
  const [summary, lines] = [el("p", { class: "muted number grow" }), el("div", { class: "lines" })];
  // Tab stops only at the picture on show, and the arrows go on from there.
  const onkeydown = (event) => {
    const step = { ArrowUp: -1, ArrowDown: 1 }[event.key];
    if (step && !event.shiftKey) event.preventDefault(), go(session.beside(step));
  };
  const list = el("div", { class: "list", onscroll: showLines, onkeydown }, lines);

  function showLines() {
    const first = Math.max(0, Math.floor(list.scrollTop / LINE) - 3);
    const seen = places.slice(first, first + Math.ceil(innerHeight / LINE) + 6);
    lines.style.paddingTop = `${first * LINE}px`;
    refill(lines, [session.wanted, session.names, ...seen, ...seen.map((place) => session.states[place])], () => (places.length ? seen.map(line) : el("p", { class: "muted" }, "None match.")));
  }

  function line(place) {
    const [name, state] = [session.names[place], session.states[place]];
    const about = { class: "line", title: `${name}\n${STATES[state] ?? ""}`, onclick: () => go(name) };
    return el("button", { ...about, ...(name === session.wanted ? { "aria-current": "true" } : { tabindex: -1 }) }, el("span", { class: `dot ${state}`, role: "img", "aria-label": STATES[state] }), el("span", { class: "clip path" }, el("bdi", {}, name)));
  }

  function update() {
    const counts = { "": session.names.length, unseen: 0, proposed: 0, labelled: 0, empty: 0 };
    places = [];
    session.states.forEach((state, place) => (counts[state]++, session.passes(place) && places.push(place)));
    for (const option of options) refill(option, [counts[option.value]], () => `${STATES[option.value] ?? "All pictures"} (${counts[option.value].toLocaleString()})`);
    for (const [state, bar] of Object.entries(shares)) bar.style.width = `${(100 * counts[state]) / (counts[""] || 1)}%`;
    summary.textContent = session.complete ? `${(counts.labelled + counts.empty).toLocaleString()} of ${counts[""].toLocaleString()} done` : "Reading the labels…";
    filter.disabled = !session.complete;
    lines.style.height = `${places.length * LINE}px`;
    const at = places.indexOf(session.places.get(session.wanted));
    if (followed !== `${session.edition}${session.wanted}`) list.scrollTop = Math.min(Math.max(list.scrollTop, (at + 2) * LINE - list.clientHeight), (at - 1) * LINE);
    followed = `${session.edition}${session.wanted}`;
    showLines();
  }

  const element = el("section", { class: "panel pictures" },
    el("div", { class: "row" }, summary, iconButton("reread", "Read the folder again", reread)),
    el("div", { class: "shares" }, Object.values(shares)),
    filter, search, list,
  );
  return { element, update };
}
