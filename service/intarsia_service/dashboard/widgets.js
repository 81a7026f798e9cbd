// The parts that several views share.

import { currentAddress, go, href, reload } from "./address.js";
import { advice } from "./advice.js";
import { afterOutage } from "./api.js";
import { h, put } from "./dom.js";
import * as format from "./format.js";
import { backendColour } from "./theme.js";

export function heading(title, subtitle, ...actions) {
  return h("div.heading", h("div", h("h1", title), subtitle && h("p.muted", subtitle)), h("div.actions", actions));
}

export function card(title, note, ...children) {
  return h("section.card", h("header", h("h2", title), note && h("p.muted", note)), children);
}

/** An empty state: what is so, and what to do next. */
export function empty(title, remedy, ...actions) {
  return h("div.empty", h("h2", title), h("p.muted", remedy), actions.length > 0 && h("div.actions", actions));
}

export const loading = (text = "Loading") => h("p.loading", { role: "status" }, `${text}…`);
export const notice = (tone, ...children) => h(`div.notice.${tone}`, { role: tone === "bad" && "alert" }, children);
export const badge = (state, text = format.words(state)) => h("span.badge", { "data-state": state }, text);
export const when = (text) => h("time", { datetime: text, title: format.date(text) }, format.ago(text));
export const jobLink = (id) => h("a.mono", { href: href(`/jobs/${id}`) }, id.slice(0, 8));
export const twoLines = (first, second) => [h("div", first), second && h("div.aside", second)];
export const swatch = (colour, text) => h("span.swatch", { style: { "--colour": colour } }, text);
export const backend = (name) => swatch(backendColour(name), name);

/** `outcome` says what did not happen. It stays true after an outage, which the rest of the message does not. */
export function failure(error, outcome) {
  if (error.name === "AbortError") return null;
  if (error.status === 401) return reload(); // which asks for a token
  const said = (text) => [outcome, text].filter(Boolean).join(" ");
  const banner = notice("bad", said(advice(error.message)));
  const over = h("div.notice.warn", { role: "status" }, said("The service was away, and answers again. Try once more."));
  afterOutage(error, () => banner.isConnected, () => banner.replaceWith(over));
  return banner;
}

export function bar(fraction, colour) {
  return h("span.bar", { style: { "--size": `${100 * fraction}%`, "--colour": colour } });
}

export function tiles(...facts) {
  const tile = ([label, value, note]) => h("div", h("dt", label), h("dd", h("strong", value), h("span.aside", note)));
  return h("dl.tiles", facts.map(tile));
}

export function facts(pairs) {
  return h("dl.facts", pairs.filter(Boolean).map(([name, value]) => [h("dt", name), h("dd", value)]));
}

/** A column is `[heading, cell(row, index), class?, sort direction?]`. On a phone, each cell repeats its heading. */
export function table(columns, rows) {
  const head = columns.map(([title, , kind, sorted]) => h("th", { scope: "col", class: kind, "aria-sort": sorted }, title));
  const labels = head.map((each) => !each.querySelector(".unseen") && each.textContent);
  const line = (row, index) => h("tr", columns.map(([, cell, kind], place) => h("td", { class: kind, "data-label": labels[place] }, cell(row, index))));
  return h("div.scroll", h("table", h("thead", h("tr", head)), h("tbody", rows.map(line))));
}

/** One page of a list. Turning the page brings the reader back to its top. */
export const pageOfRows = (columns, rows) => h("div.card.flush", { id: "rows", tabindex: -1 }, table(columns, rows));

/** The first few of a long list, and a button for the rest. */
export function firstFew(items, few, draw) {
  const holder = h("div", { tabindex: -1 });
  const showAll = () => put(holder, draw(items)).focus({ preventScroll: true });
  const more = h("button.more", { type: "button", onclick: showAll }, `Show all ${items.length.toLocaleString("en")}`);
  return put(holder, draw(items.slice(0, few)), items.length > few && more);
}

export const fewNames = (names) => firstFew(names, 3, (some) => h("div", some.join(", ")));

export function field(label, control, hint) {
  return h("label.field", h("span", label), control, hint && h("span.aside", hint));
}

export const input = (name, value, attributes = {}) => h("input", { id: name, name, value, autocomplete: "off", ...attributes });

/** Each choice is a value, or `[value, label]`. A value from the address that is not among them is added. */
export function select(name, value, choices) {
  const pairs = choices.map((choice) => (Array.isArray(choice) ? choice : [choice, format.words(choice)]));
  if (value && !pairs.some(([each]) => each === value)) pairs.push([value, value]);
  return h("select", { id: name, name }, pairs.map(([each, label]) => h("option", { value: each, selected: each === value }, label)));
}

/** A choice that takes effect at once. */
export function chooser(name, label, value, choices, onChoose) {
  return h("label.chooser", { onchange: (event) => onChoose(event.target.value) }, h("span", label), select(name, value, choices));
}

/** What the view's filters hold now, which may not have been searched for yet. */
export function typedFilters() {
  const form = document.querySelector("form.filters") ?? undefined;
  return Object.fromEntries([...new FormData(form)].map(([name, value]) => [name, value.trim()]));
}

/** Changes part of the view's address, and takes the typed filters along. Other filters start at the first page. */
export function amend(changes) {
  const [{ path, query }, typed] = [currentAddress(), typedFilters()];
  const same = Object.entries(typed).every(([name, value]) => value === (query[name] ?? "").trim());
  go(path, { ...query, ...changes, ...(!same && { ...typed, pages: null }) });
}

export function amendingLink(selector, id, changes, label) {
  const { path, query } = currentAddress();
  const onclick = (event) => {
    if (event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    amend(changes);
  };
  return h(selector, { id, href: href(path, { ...query, ...changes }), onclick }, label);
}

/** A form whose fields go into the address. `kept` is the rest of the query that outlasts a change of filter. */
export function filters(path, kept, action, ...fields) {
  const onsubmit = (event) => {
    event.preventDefault();
    go(path, { ...kept, ...typedFilters() });
  };
  return h("form.filters", { role: "search", onsubmit }, fields, h("button", { id: "apply" }, action));
}

/** The address keeps the cursor of every page so far, so that "Previous" works from a shared link too. */
export const cursorOf = (query) => query.pages?.split(".").at(-1);

export function pager(query, nextCursor) {
  const trail = query.pages?.split(".") ?? [];
  if (!trail.length && !nextCursor) return null;
  const step = (label, pages) =>
    pages ? amendingLink("a.button", label, { pages: pages.join(".") }, label) : h("a.button", { id: label, "aria-disabled": "true", tabindex: -1 }, label);
  return h(
    "nav.pager",
    { "aria-label": "Pages" },
    h("span.muted", `Page ${trail.length + 1}`),
    step("Previous", trail.length > 0 && trail.slice(0, -1)),
    step("Next", nextCursor && [...trail, nextCursor]),
  );
}

/** Runs a request with its controls disabled, and shows a refusal in `outlet`. */
export async function attempt(controls, outlet, work, outcome) {
  const focused = document.activeElement;
  for (const control of controls) control.disabled = true;
  put(outlet);
  await work().catch((error) => put(outlet, failure(error, outcome)));
  for (const control of controls) control.disabled = false;
  if (document.activeElement === document.body) focused.focus({ preventScroll: true }); // disabling it took the focus
}

/** The second click of a double click is ignored, since it may land on a button that has just taken another's place. */
export function actionButton(selector, label, outlet, work, title) {
  return h(selector, { type: "button", title, onclick: ({ detail, target }) => detail < 2 && attempt([target], outlet, work) }, label);
}
