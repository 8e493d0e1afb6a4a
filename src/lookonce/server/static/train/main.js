// The Train page. The server holds the run, so a reload or a second tab shows the same one.

import { del, getPatiently, post } from "../api.js";
import { el, empty, fail, fill, panel } from "../dom.js";
import { models } from "./models.js";
import { progress } from "./progress.js";
import { MATERIAL, setup } from "./setup.js";

export function mount(root, { about, signal }) {
  if (!about.data) {
    const command = el("p", {}, el("code", {}, "lookonce serve my-pictures/"));
    return fill(root, empty("There is no dataset to train on", "Start the app with a folder of pictures, labelled or not:", command));
  }
  const [runView, modelsView] = [progress(() => act(del("/train/run"))), models()];
  const [material, choices] = [el("div", { class: "material" }, panel(MATERIAL, el("span", { class: "spinner" }))), el("div", { class: "setup" })];
  let setupView = null;
  let [run, actions] = [null, 0];

  function show(standing) {
    run = standing.run && { ...standing.run, going: ["preparing", "learning", "stopping"].includes(standing.run.state) };
    runView.follow(run, standing.models.find(({ name }) => name === run?.model));
    modelsView.follow(standing.models);
    setupView?.follow(run);
  }

  async function act(request) {
    show(await request);
    actions++;
    root.scrollIntoView();
  }

  async function poll() {
    while (!signal.aborted) {
      try {
        const before = actions;
        const standing = await getPatiently("/train/run", { signal });
        if (before === actions) show(standing); // or it is older than what is shown
      } catch (error) {
        fail(error);
      }
      await new Promise((resolve) => setTimeout(resolve, 1000));
    }
  }

  async function survey() {
    try {
      setupView = setup(await getPatiently("/train/material", { signal }), (chosen) => act(post("/train/run", chosen)));
      fill(material, setupView.material);
      fill(choices, setupView.choices);
      setupView.follow(run);
    } catch (error) {
      fill(material, panel(MATERIAL, el("p", { class: "note bad cause" }, error.message)));
    }
  }

  runView.hidden = true;
  fill(root, el("div", { class: "columns" }, choices, el("div", { class: "results" }, runView, material, modelsView)));
  poll();
  survey();
}
