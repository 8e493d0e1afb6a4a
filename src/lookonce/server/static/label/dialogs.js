// Questions that wait for an answer.

import { el } from "../dom.js";
import { SKELETONS } from "../scheme.js";

/** Resolves to what an action gave, or to null if it was closed. An action that throws leaves it open, with the reason. */
export function dialog(title, content, actions, closing = "Cancel") {
  return new Promise((resolve) => {
    const note = el("p", { class: "note bad", role: "alert", hidden: true });
    const onsubmit = async (event) => {
      event.preventDefault();
      try {
        resolve(await actions[event.submitter.value].run());
        box.close();
      } catch (error) {
        Object.assign(note, { hidden: false, textContent: error.message });
      }
    };
    const buttons = actions.map(({ text, look = "primary" }, value) => el("button", { class: `button ${look}`, value }, text));
    const close = el("button", { type: "button", class: "button", onclick: () => box.close() }, closing);
    const form = el("form", { class: "stack", onsubmit }, el("h2", {}, title), content, note, el("div", { class: "row answers" }, buttons, close));
    const box = el("dialog", { "aria-label": title, onclose: () => (box.remove(), resolve(null)) }, form);
    document.querySelector(".page.label").append(box);
    box.showModal();
  });
}

const field = (title, input, note) => el("label", { class: "field" }, el("span", {}, title), input, el("small", {}, note));

/** Resolves to the key of a new class. */
export function askClass(session) {
  const name = el("input", { required: true, placeholder: "such as cat" });
  return dialog("What is it?", field("Name the first class", name), [{ text: "Add class", run: () => session.changeClass({ name: name.value }) }]);
}

export function editClass(session, { key, name: was, skeleton }) {
  const name = el("input", { required: true, value: was });
  const landmarks = el("div", { class: "row" },
    el("span", { class: "grow muted" }, skeleton ? `${skeleton.points.length} landmarks` : "No landmarks"),
    el("button", { type: "button", class: "button small", onclick: () => (name.closest("dialog").close(), askSkeleton(session, key)) }, "Choose landmarks"),
  );
  const content = [field("Name", name, "Every label of this class takes the new name."), session.layer === "shapes" && landmarks];
  return dialog("Edit class", content, [
    { text: "Rename", run: () => session.changeClass({ key, was, name: name.value }) },
    { text: "Remove", look: "danger", run: () => session.changeClass({ key, remove: true }) },
  ]);
}

export function askSkeleton(session, key) {
  const { name, skeleton: own } = session.classes.get(key);
  const shared = [...session.classes.values()].filter((one) => one.skeleton && one.listed && one.key !== key);
  const choices = [
    ["My own points", null],
    ...shared.map((one) => [`The same as ${one.name}`, one.skeleton]),
    ...Object.entries(SKELETONS).map(([title, { points }]) => [`${title} (${points.length} points)`, title]),
  ];
  const spelt = (ends) => ends?.map((pair) => pair.map((at) => own.points[at]).join(" > ")).join("\n");
  const [points, edges, pairs] = [own?.points.join("\n"), spelt(own?.edges), spelt(own?.pairs)].map((text, at) => el("textarea", { rows: at ? 2 : 5, spellcheck: "false" }, text));
  points.placeholder = "nose\nleft_ear\nright_ear\ntail";
  edges.placeholder = "left_ear > nose > right_ear";
  pairs.placeholder = "port > starboard";
  const typed = el("div", { class: "stack" },
    field("Points", points, "One to a line, in the order in which you will click them."),
    field("Lines between them", edges, "Optional. They only help the eye."),
    field("Further left-right pairs", pairs, "Names that differ only in left and right are paired already. Training swaps a pair in a mirrored picture."),
  );
  const choice = el("select", { onchange: () => (typed.hidden = choice.selectedIndex > 0) }, choices.map(([title]) => el("option", {}, title)));
  const skeleton = () => choices[choice.selectedIndex][1] ?? skeletonFrom(points.value, edges.value, pairs.value);
  return dialog(`Landmarks of ${name}`, [field("Skeleton", choice), typed], [{ text: "Use these", run: () => session.changeClass({ key, skeleton: skeleton() }) }]);
}

function skeletonFrom(pointText, edgeText, pairText) {
  const split = (text, at) => text.split(at).map((word) => word.trim()).filter(Boolean);
  const points = split(pointText, /[\n,;]/);
  const folded = points.map((point) => point.toLowerCase());
  const placeOf = (name) => {
    if (!folded.includes(name.toLowerCase())) throw new Error(`There is no point called “${name}”. Join names with >.`);
    return folded.indexOf(name.toLowerCase());
  };
  const links = (text) => split(text, /[\n,;]/).flatMap((line) => split(line, ">").map(placeOf).flatMap((end, at, all) => (at ? [[all[at - 1], end]] : [])));
  const given = links(pairText);
  const twins = folded.map((name, at) => [at, folded.indexOf(name.replace("left", "right"))]);
  const named = twins.filter((pair) => pair[1] >= 0 && pair[0] !== pair[1] && !pair.some((end) => given.flat().includes(end)));
  return { points, edges: links(edgeText), pairs: [...given, ...named] };
}
