// The panels of classes, and of the labels of the picture on show.

import { el, panel, percent } from "../dom.js";
import { editClass } from "./dialogs.js";
import { button, iconButton, refill, swatch } from "./parts.js";
import { isThere } from "./shapes.js";

/** A list shows no more than this. The picture shows them all. */
const MOST_LINES = 150;

const titled = (element, title, count) => (element.firstChild.textContent = count > 1 ? `${title} (${count.toLocaleString()})` : title);

function scrollToChosen(list) {
  const chosen = list.querySelector("[aria-current]");
  if (chosen) list.scrollTop = Math.min(Math.max(list.scrollTop, chosen.offsetTop + chosen.offsetHeight - list.clientHeight), chosen.offsetTop);
}

export function classesPanel(session, editor, choose) {
  const typed = el("input", { class: "grow", placeholder: "Find or add a class", "aria-label": "Find or add a class", maxlength: 200, oninput: update });
  const list = el("div", { class: "list" });
  let marked;
  const onsubmit = async (event) => {
    event.preventDefault();
    const name = typed.value.trim();
    if (!name) return typed.focus();
    const known = session.listed.find((one) => one.name.toLowerCase() === name.toLowerCase());
    typed.value = "";
    typed.blur();
    if (known) return pick(known.key);
    editor.set({ current: await session.changeClass({ name }), selected: null, part: null, placing: null, marks: null });
  };
  const pick = (key) => ((typed.value = ""), choose(key), update());

  function update() {
    const chosen = session.layer === "class" ? session.shown?.sheet?.rows.find((row) => !row.proposed)?.name : editor.current;
    const text = typed.value.trim().toLowerCase();
    const isNew = marked !== (marked = chosen);
    refill(list, [session.classes, chosen, text], () => {
      const lines = [...session.listed.entries()].filter(([, one]) => one.name.toLowerCase().includes(text)).slice(0, MOST_LINES);
      if (!lines.length) return el("p", { class: "muted" }, text ? "Press Enter to add it." : "Name the things that you will label.");
      return lines.map(([at, one]) =>
        el("div", { class: "line", "aria-current": one.key === chosen && "true" },
          el("button", { class: "pick", onclick: () => pick(one.key) }, swatch(one.colour), el("span", { class: "clip grow" }, one.name), at < 10 && el("kbd", { "aria-hidden": "true" }, String((at + 1) % 10))),
          iconButton("edit", `Edit class ${one.name}`, () => editClass(session, one)),
        ),
      );
    });
    if (isNew) scrollToChosen(list);
    titled(element, "Classes", session.listed.length);
  }

  const element = panel("Classes", list, el("form", { class: "row", onsubmit }, typed, el("button", { class: "button" }, "Add")));
  element.classList.add("classes");
  return { element, update };
}

function describe(row, session) {
  const shape = session.layer === "class" ? "" : row.points ? "landmarks" : row.polygons ? "polygon" : row.mask ? "mask" : row.corners ? "oriented" : "box";
  const flags = ["crowd", "difficult"].filter((flag) => row[flag]);
  const origin = row.proposed_by && (row.proposed ? `model-labelled by ${row.proposed_by}` : `from ${row.proposed_by}`);
  return [row.id != null && `#${row.id}`, !row.proposed && shape, ...flags, origin ?? (row.proposed && "model-labelled")].filter(Boolean).join(" · ");
}

export function labelsPanel(session, editor) {
  const [list, more] = [el("div", { class: "list" }), el("div", { class: "row" })];

  function line(row, at) {
    const { name, colour } = session.classOf(row);
    const title = [name, row.score != null && el("span", { class: "muted number" }, ` ${percent(row.score)}`)];
    const hover = (hovered) => () => ((editor.hovered = hovered), editor.stage.draw());
    return el("div", { class: `line${row.proposed ? " proposal" : ""}`, "aria-current": at === editor.selected && "true", onpointerenter: hover(at), onpointerleave: hover(null) },
      el("button", { class: "pick", onclick: () => editor.select(at) }, swatch(colour),
        el("span", { class: row.proposed_by ? "grow two" : "grow one" }, el("span", { class: "clip" }, title), el("small", { class: "clip muted" }, describe(row, session))),
      ),
      row.proposed && iconButton("accept", `Accept ${name}`, () => editor.accept(at)),
      iconButton("remove", `Delete ${name}`, () => editor.removeRow(at)),
    );
  }

  function extras(sheet, row) {
    const skeleton = row && session.classOf(row).skeleton;
    const place = el("select", { class: "grow", "aria-label": "Place a landmark", onchange: () => editor.place(place.selectedIndex - 1) },
      el("option", { disabled: true, selected: true }, "Place a landmark…"),
      skeleton?.points.map((name, at) => el("option", {}, `${name}${isThere(row.points?.[at]) ? " ✓" : ""}`)),
    );
    return [
      skeleton && place,
      row?.mask && button("Turn into polygons", () => editor.trace(), "small"),
      sheet?.before?.rows.length > 0 && button("Back to the original labels", () => editor.sheet?.change(sheet.before.rows, sheet.before.state), "small"),
    ];
  }

  function update() {
    const sheet = session.shown?.sheet;
    const rows = sheet?.rows ?? [];
    refill(list, [rows, sheet?.state, editor.selected, session.classes], () => {
      const first = Math.max(0, (editor.selected ?? 0) - MOST_LINES + 1);
      const none = { empty: "Checked, and found empty.", proposed: "A model found nothing here. Accept that, or label what it missed." }[sheet?.state] ?? "None yet.";
      const lines = rows.slice(first, first + MOST_LINES).map((row, at) => line(row, first + at));
      return rows.length ? [lines, rows.length > MOST_LINES && el("p", { class: "muted" }, `and ${rows.length - MOST_LINES} more`)] : el("p", { class: "muted" }, none);
    });
    scrollToChosen(list);
    titled(element, "In this picture", rows.length);
    refill(more, [editor.row, Boolean(editor.placing), sheet?.before, session.classes], () => extras(sheet, editor.row));
  }

  const element = panel("In this picture", list, more);
  element.classList.add("labels");
  return { element, update };
}
