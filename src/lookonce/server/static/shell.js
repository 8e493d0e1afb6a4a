// Shows the page that the address names, as in "#live?model=hands".
// Each is a module with `mount(root, {about, params, signal, remember})`. `signal` aborts when the user leaves the page,
// which may be before `mount` is done, and `remember(params)` puts its state in the address.

import { get, server, ApiError } from "./api.js";
import { el, empty, fail } from "./dom.js";

const PAGES = { live: "Live", label: "Label", train: "Train" };
const main = document.getElementById("page");
let leaving = new AbortController();

async function show() {
  leaving.abort();
  const { signal } = (leaving = new AbortController());
  let address = location.hash;
  const [wanted, query] = address.slice(1).split("?");
  main.replaceChildren(el("div", { class: "empty waiting" }, el("span", { class: "spinner" })));
  try {
    const about = await get("/about", { signal });
    const name = Object.hasOwn(PAGES, wanted) ? wanted : about.data ? "label" : "live";
    const page = await import(`./${name}/main.js`);
    signal.throwIfAborted();
    for (const tab of document.querySelectorAll(".tabs a")) tab.ariaCurrent = tab.hash === `#${name}` ? "page" : null;
    document.getElementById("dataset").textContent = about.data ?? "";
    document.title = [PAGES[name], about.data, "lookonce"].filter(Boolean).join(" · ");
    const remember = (params) => {
      if (signal.aborted || location.hash !== address) return; // the address changes before "hashchange" says so
      history.replaceState(null, "", `#${name}?${new URLSearchParams(params)}`);
      address = location.hash;
    };
    const root = el("div", { class: `page ${name}` }, main.firstChild);
    main.replaceChildren(root);
    await page.mount(root, { about, params: new URLSearchParams(query), signal, remember });
  } catch (error) {
    if (signal.aborted) return;
    // A browser never asks again for a module that failed to arrive.
    const again = el("button", { class: "button primary", onclick: () => location.reload() }, "Try again");
    main.replaceChildren(empty("This page could not be opened", error.message, again));
    if (!(error instanceof ApiError)) throw error;
    if (!error.status) server.addEventListener("back", show, { once: true, signal });
  }
}

document.querySelector(".tabs").addEventListener("click", (event) => {
  if (event.target.ariaCurrent && event.target.hash === location.hash.split("?")[0]) event.preventDefault();
  if (event.detail) event.target.blur(); // or Enter would follow the link again
});
server.addEventListener("away", () => (document.getElementById("stopped").hidden = false));
server.addEventListener("back", () => (document.getElementById("stopped").hidden = true));
addEventListener("unhandledrejection", (event) => {
  fail(event.reason);
  if (event.reason instanceof ApiError || event.reason?.name === "AbortError") event.preventDefault();
});
addEventListener("hashchange", show);
show();
