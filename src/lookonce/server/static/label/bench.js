// The middle of the page: the tools, the picture, and what to do with it next.

import { counted, el, empty, icon } from "../dom.js";
import { TOOLS } from "./keys.js";
import { button, iconButton, ICONS, refill, swatch } from "./parts.js";
import { STATES } from "./session.js";

const BADGES = { unseen: "", proposed: "warn", labelled: "good", empty: "good" };

export function bench(session, editor, actions) {
  const { stage } = editor;
  const tools = Object.entries(TOOLS).map(([tool, [key, title]]) =>
    el("button", { value: tool, "aria-label": title, title: `${title} (${key})`, onclick: () => editor.use(tool) }, icon(ICONS[tool])),
  );
  const [undo, redo] = [iconButton("undo", "Undo", actions.undo, "Ctrl Z"), iconButton("redo", "Redo", actions.redo, "Ctrl Y")];
  const [previous, next] = [iconButton("previous", "Previous picture", () => actions.turn(-1), "←"), iconButton("next", "Next picture", () => actions.turn(1), "→")];
  const [saving, notes, cover, hint, title, verdict] = ["saving row", "notes stack", "cover", "hint row", "title grow", "verdict row"].map((name) => el("div", { class: name }));
  saving.role = "status";

  function savingState([sheet, ...others]) {
    const failed = [sheet, ...others].find((one) => one?.conflict || one?.error);
    if (!failed) return el("span", { class: `badge ${sheet ? "" : "good"}` }, sheet ? "Saving…" : "Saved");
    return el("span", { class: "badge bad" }, "Not saved");
  }

  function notesOf({ sheet, size } = {}, unsaved) {
    const note = (look, text, ...buttons) => el("div", { class: `note row ${look}`, role: "alert" }, el("span", { class: "grow" }, text), buttons);
    if (session.isOrphan) return note("bad", "The server was started without this dataset. Start it as before to save your last edits, or reload to drop them.");
    const keep = (text, which) => button(text, () => sheet.resolve(which), "small");
    const [failed, elsewhere] = [unsaved.find((one) => one.error), unsaved.find((one) => one.conflict && one !== sheet)];
    const theirs = sheet?.conflict;
    const faults = session.fault_count && !sheet?.notes.length && `${counted(session.fault_count, "original label")} cannot be read, such as ${session.faults[0]}`;
    return [
      theirs && note("bad", `This picture was changed elsewhere, so your edit is not saved. It has ${counted(theirs.rows.length, "label")} there, and ${sheet.rows.length} here.`,
        keep("Keep mine", "mine"), keep("Take theirs", "theirs"), session.layer === "shapes" && keep("Keep both", "both")),
      elsewhere && note("bad", `${elsewhere.name} was changed elsewhere, so your edit of it is not saved.`, button("Show it", () => session.show(elsewhere.name), "small")),
      failed && note("bad", `Your edit of ${failed.name} is not saved yet. ${failed.error}`, button("Try again", () => unsaved.forEach((one) => one.save()), "small")),
      sheet?.size[0] > 0 && String(sheet.size) !== String(size) && note("warn", `These labels were made for ${sheet.size.join(" × ")} pixels, and the picture is ${size.join(" × ")}.`),
      [sheet?.locked, ...(sheet?.notes ?? []), faults].filter(Boolean).map((text) => note("warn", text)),
    ];
  }

  function hintOf({ tool, row, part, trail, placing, marks }) {
    const small = (text, action, more) => button(text, action, "small", more);
    const say = (...words) => el("span", { class: "grow" }, words);
    const tagged = session.shown?.sheet?.rows[0];
    if (!editor.sheet) return [];
    if (!editor.showsLabels) return [say("The labels are hidden."), small("Show them", () => editor.set({ showsLabels: true }))];
    if (session.layer === "class") return tagged ? [swatch(session.classOf(tagged).colour), say(el("b", {}, session.classOf(tagged).name), tagged.proposed && "?")] : say("Choose this picture's class.");
    if (trail) return [say("Click the next corner."), small("Finish", () => editor.finish(), { disabled: trail.length < 3 }), small("Cancel", () => editor.escape())];
    if (marks?.isAsking) return [el("span", { class: "spinner" }), say("Outlining… The first click on a picture takes longest.")];
    if (marks) {
      const exclude = small("Take away", () => editor.set({ marks: Object.assign(marks, { excludes: !marks.excludes }) }), { "aria-pressed": String(Boolean(marks.excludes)) });
      return [say("Click to add to it, or Shift-click to take away."), exclude, small("Keep it", () => editor.finish())];
    }
    const { skeleton } = session.classOf(row ?? { name: editor.current });
    const hidden = part?.point != null && small("Hidden", () => editor.toggleHidden(), { "aria-pressed": String(row.point_scores[part.point] <= 0.5), title: `Whether ${skeleton.points[part.point]} is hidden (H)` });
    if (placing) return [say("Click ", el("b", {}, skeleton.points[placing.point]), ` (${placing.point + 1} of ${skeleton.points.length})`), hidden, small("Skip", () => editor.skip()), small("Finish", () => editor.finish())];
    const first = tool === "points" && session.classOf({ name: editor.current }).skeleton?.points[0];
    if (!row && editor.sheet.state === "proposed" && editor.sheet.rows.length && ["select", "box"].includes(tool)) {
      return say("Dashed shapes are a model's proposals. Correct them, then accept them.");
    }
    const usual = first ? say("Click ", el("b", {}, first), " to start a new object.") : say(TOOLS[tool][2]);
    const drawn = !row && tool !== "select" && editor.current != null && session.classOf({ name: editor.current });
    const chip = drawn && el("span", { class: "row drawn", title: "The class of the next label" }, swatch(drawn.colour), el("b", { class: "clip" }, drawn.name));
    return [usual, chip, hidden, row && small(part ? (part.point == null ? "Delete corner" : "Delete point") : "Delete", () => editor.remove())];
  }

  function verdictOf(sheet) {
    if (sheet?.state === "proposed") {
      return [button("Reject all", () => editor.reject(null)), button(sheet.rows.length ? "Accept all" : "Nothing here", actions.acceptAll, "primary", { title: "Accept, and go on (Enter)" })];
    }
    const isBlank = sheet?.state === "unseen";
    return [isBlank && button("Nothing here", actions.markEmpty, "", { title: "Mark it as empty, and go on (E)" }), button("Next to do", actions.toWork, "", { title: "The next picture that needs work (N)" })];
  }

  function update() {
    const { shown, unsaved, wanted } = session;
    const sheet = editor.sheet;
    for (const tool of tools) tool.ariaPressed = tool.value === editor.tool;
    [undo.disabled, redo.disabled] = [!sheet?.past.length && !editor.trail, !sheet?.future.length];
    [previous.disabled, next.disabled] = [-1, 1].map((step) => session.beside(step) == null);
    const troubles = unsaved.flatMap((one) => [one.error, one.conflict]).filter(Boolean);
    refill(saving, [unsaved.length > 0, troubles.length > 0], () => savingState(unsaved));
    refill(notes, [shown, String(shown?.sheet?.notes), String(shown?.sheet?.size), session.faults, session.isOrphan, ...troubles], () => notesOf(shown ?? {}, unsaved));
    refill(cover, [shown?.error, shown?.name === wanted], () =>
      shown?.name !== wanted ? el("span", { class: "spinner" }) : shown?.error && empty("This picture cannot be shown", shown.error, button("Try again", () => session.show(wanted))),
    );
    const { tool, row, part, trail, placing, marks, current, showsLabels } = editor;
    refill(hint, [sheet, tool, row, part, trail, placing, marks, marks?.isAsking, marks?.excludes, current, showsLabels, session.classes, shown?.sheet?.rows], () => hintOf(editor));
    const place = session.places.get(shown?.name);
    const state = shown?.sheet?.state ?? session.states[place];
    refill(title, [shown?.name, place, state, session.names], () => shown && [
      el("span", { class: "clip path name" }, el("bdi", {}, shown.name)),
      el("span", { class: "row" }, STATES[state] && el("span", { class: `badge ${BADGES[state]}` }, STATES[state]),
        el("span", { class: "muted number" }, `${(place + 1).toLocaleString()} / ${session.names.length.toLocaleString()}`)),
    ]);
    refill(verdict, [shown?.sheet?.state, shown?.sheet?.rows.length > 0], () => verdictOf(shown?.sheet));
  }

  const zooming = el("div", { class: "zooming" }, iconButton("minus", "Zoom out", actions.zoomOut, "−"), iconButton("fit", "Fit", () => stage.fit(), "F"), iconButton("plus", "Zoom in", actions.zoomIn, "+"));
  const help = iconButton("help", "Keyboard shortcuts", actions.help, "?");
  help.classList.add("help");
  const element = el("div", { class: "bench" },
    el("div", { class: "row toolbar" }, session.layer === "shapes" && el("div", { class: "segments tools" }, tools), el("div", { class: "history" }, undo, redo), el("span", { class: "grow" }), saving, help),
    notes,
    el("div", { class: "stage" }, el("div", { class: "view" }, stage.holder, stage.canvas, zooming, cover), hint),
    el("div", { class: "row turning" }, previous, next, title, verdict),
  );
  return { element, update };
}
