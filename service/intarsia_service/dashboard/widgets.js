// The parts that several views share.

import { go, href } from "./address.js";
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
export function empty(title, advice, ...actions) {
  return h("div.empty", h("h2", title), h("p.muted", advice), actions.length > 0 && h("div.actions", actions));
}

export const loading = (text = "Loading") => h("p.loading", { role: "status" }, `${text}…`);
export const notice = (tone, ...children) => h(`div.notice.${tone}`, { role: tone === "bad" && "alert" }, children);
export const failure = (error) => error.name !== "AbortError" && notice("bad", format.sentence(error.message));
export const badge = (state, text = format.words(state)) => h("span.badge", { "data-state": state }, text);
export const when = (text) => h("time", { datetime: text, title: format.date(text) }, format.ago(text));
export const jobLink = (id) => h("a.mono", { href: href(`/jobs/${id}`) }, id.slice(0, 8));
export const twoLines = (first, second) => [h("div", first), second && h("div.aside", second)];
export const swatch = (colour, text) => h("span.swatch", { style: { "--colour": colour } }, text);
export const backend = (name) => swatch(backendColour(name), name);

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

/** A column is `[heading, cell(row, index), class?, sort direction?]`. */
export function table(columns, rows) {
  const head = columns.map(([title, , kind, sorted]) => h("th", { scope: "col", class: kind, "aria-sort": sorted }, title));
  const line = (row, index) => h("tr", columns.map(([, cell, kind]) => h("td", { class: kind }, cell(row, index))));
  return h("div.scroll", h("table", h("thead", h("tr", head)), h("tbody", rows.map(line))));
}

/** The first few of a long list, and a button for the rest. */
export function firstFew(items, few, draw) {
  const holder = h("div", { tabindex: -1 });
  const showAll = () => put(holder, draw(items)).focus({ preventScroll: true });
  const more = h("button.more", { type: "button", onclick: showAll }, `Show all ${items.length.toLocaleString("en")}`);
  return put(holder, draw(items.slice(0, few)), items.length > few && more);
}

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

/** A form whose fields go into the address. `kept` is the rest of the query that outlasts a change of filter. */
export function filters(path, kept, action, ...fields) {
  const onsubmit = (event) => {
    event.preventDefault();
    go(path, { ...kept, ...Object.fromEntries(new FormData(event.target)) });
  };
  return h("form.filters", { role: "search", onsubmit }, fields, h("button", { id: "apply" }, action));
}

/** The address keeps the cursor of every page so far, so that "Previous" works from a shared link too. */
export const cursorOf = (query) => query.pages?.split(".").at(-1);

export function pager(path, query, nextCursor) {
  const trail = query.pages?.split(".") ?? [];
  if (!trail.length && !nextCursor) return null;
  const step = (label, pages) =>
    h("a.button", { id: label, "aria-disabled": !pages && "true", href: pages && href(path, { ...query, pages: pages.join(".") }) }, label);
  return h(
    "nav.pager",
    { "aria-label": "Pages" },
    h("span.muted", `Page ${trail.length + 1}`),
    step("Previous", trail.length > 0 && trail.slice(0, -1)),
    step("Next", nextCursor && [...trail, nextCursor]),
  );
}

/** Runs a request with its button disabled, and shows a refusal in `outlet`. */
export async function attempt(button, outlet, work) {
  button.disabled = true;
  put(outlet);
  await work().catch((error) => put(outlet, failure(error)));
  button.disabled = false;
}
