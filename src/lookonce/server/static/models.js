// The entries of /models as the content of a <select>.

import { el } from "./dom.js";

const GROUPS = { own: "Yours", short: "Ready-made", versioned: "Exact versions" };
const TITLES = {
  objects: "Objects",
  faces: "Faces",
  "face-mesh": "Face mesh and expression",
  hands: "Hands and gestures",
  pose: "Body pose",
  people: "People, with faces and hands",
  masks: "Object outlines",
  sam: "Outline what you click",
  classify: "What the picture is of",
  selfie: "Person against background",
};

export function modelOptions(models) {
  const option = ({ name, group, megabytes }) =>
    el("option", { value: name }, (group === "short" && TITLES[name]) || name, megabytes > 0 && ` (${Math.ceil(megabytes)} MB to download)`);
  return Object.entries(GROUPS).map(([group, label]) => {
    const members = models.filter((model) => model.group === group);
    return members.length > 0 && el("optgroup", { label }, members.map(option));
  });
}
