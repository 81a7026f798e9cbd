// Shows the view that the address names. A view is an async function from the address to its elements.

import { currentAddress, href, reload } from "./address.js";
import { advice } from "./advice.js";
import { afterOutage, ApiError } from "./api.js";
import { h, keepingFocus, put } from "./dom.js";
import { setUpTheme } from "./theme.js";
import { compareView } from "./views/compare.js";
import { costsView } from "./views/costs.js";
import { fleetView } from "./views/fleet.js";
import { graphView } from "./views/graph.js";
import { historyView } from "./views/history.js";
import { jobView } from "./views/job.js";
import { newJobView } from "./views/new-job.js";
import { predictionsView } from "./views/predictions.js";
import { setUpSignOut, signInView } from "./views/sign-in.js";
import { empty, heading, loading } from "./widgets.js";

const ROUTES = [
  [/^\/$/, "history", historyView],
  [/^\/jobs\/(\w+)$/, "history", jobView],
  [/^\/jobs\/(\w+)\/graph$/, "history", graphView],
  [/^\/compare$/, "compare", compareView],
  [/^\/costs$/, "costs", costsView],
  [/^\/costs\/predictions$/, "costs", predictionsView],
  [/^\/fleet$/, "fleet", fleetView],
  [/^\/new$/, "new", newJobView],
  [/^/, "", () => errorView(new ApiError(404, '{"detail": "the dashboard has no page at this address"}'))],
];
const PATIENCE_MS = 200; // a quicker view replaces the last without a flash of "Loading"

const main = document.querySelector("main");
let shown = { path: null, controller: new AbortController() };

function errorView(error) {
  if (error.status === 401) return signInView();
  const home = h("a.button", { href: href("/") }, "Go to the history");
  const retry = h("button.primary", { type: "button", onclick: reload }, "Try again");
  if (error.status === 404) return [heading("Not found"), empty("There is nothing here", advice(error.message), home)];
  return [heading("Something went wrong"), empty("This view did not load", advice(error.message), retry, home)];
}

async function show() {
  const { path, query } = currentAddress();
  const [pattern, section, view] = ROUTES.find(([each]) => each.test(path));
  const arrived = shown.path !== null && shown.path !== path;
  const turned = shown.pages !== query.pages && shown.path === path;
  shown.controller.abort();
  shown = { path, pages: query.pages, controller: new AbortController() };
  const { signal } = shown.controller;
  for (const link of document.querySelectorAll("[data-section]")) {
    link.ariaCurrent = link.dataset.section === section ? "page" : null;
  }
  main.ariaBusy = "true";
  const slow = setTimeout(() => signal.aborted || main.prepend(loading()), PATIENCE_MS);
  let content;
  try {
    content = await view({ id: path.match(pattern)[1], query, signal });
  } catch (error) {
    if (!signal.aborted && !(error instanceof ApiError)) reportError(error);
    content = errorView(error);
    afterOutage(error, () => !signal.aborted, reload);
  }
  clearTimeout(slow);
  if (signal.aborted) return;
  keepingFocus(() => put(main, content));
  main.ariaBusy = "false";
  document.title = `${main.querySelector("h1").textContent} · Intarsia`;
  const rows = document.getElementById("rows");
  if (arrived) {
    main.focus({ preventScroll: true });
    scrollTo(0, 0);
  } else if (turned && rows) {
    if (document.activeElement.closest(".pager")) rows.focus({ preventScroll: true });
    if (rows.getBoundingClientRect().top < 0) rows.scrollIntoView();
  }
}

setUpTheme(document.getElementById("theme"));
setUpSignOut(document.getElementById("sign-out"), document.getElementById("signing"));
document.getElementById("skip").addEventListener("click", () => main.focus());
addEventListener("hashchange", show);
addEventListener("keydown", (event) => {
  const search = main.querySelector("input[type=search]");
  if (event.key !== "/" || !search || event.target.matches("input, select, textarea")) return;
  event.preventDefault();
  search.focus();
});
show();
