// Every job, and one model's latency over time.

import { go, href } from "../address.js";
import { get } from "../api.js";
import { h, keepingFocus, put } from "../dom.js";
import * as format from "../format.js";
import { poll } from "../live.js";
import { amendingLink, badge, cursorOf, empty, field, filters, heading, input, pageOfRows, pager, select, twoLines, when } from "../widgets.js";
import { liveTrend } from "./trend.js";

const STATES = ["queued", "running", "succeeded", "failed", "cancelled"];
const PAGE_SIZE = 25;

export async function historyView({ query, signal }) {
  const { model, state, device, graph, sort, order, size } = query;
  const asked = { model, state, device, graph_id: graph, sort, order, cursor: cursorOf(query), limit: PAGE_SIZE };
  const first = await get("/jobs", asked, signal);
  const trend = graph && liveTrend(query, signal);
  const filtered = Boolean(model || state || device || graph || query.pages);
  const picked = new Set();
  const compare = h("button", { type: "button", disabled: true, title: "Tick two jobs that succeeded" }, "Compare two");
  compare.addEventListener("click", () => {
    const [a, b] = picked;
    go("/compare", { a, b });
  });
  const pick = (id, ticked) => {
    picked[ticked ? "add" : "delete"](id);
    compare.disabled = picked.size !== 2;
  };

  const list = h("div");
  let drawn;
  const draw = async (page, turn) => {
    const shown = JSON.stringify([page, page.items.map((job) => format.ago(job.created_at))]);
    if (drawn === shown) return;
    if (trend) await trend.refresh(turn);
    drawn = shown;
    compare.hidden = page.items.length < 2;
    const rows = page.items.length ? pageOfRows(columns(query, picked, pick), page.items) : nothing(filtered);
    keepingFocus(() => put(list, rows, pager(query, page.next_cursor)));
  };
  await draw(first, signal);
  poll(signal, async (turn) => draw(await get("/jobs", asked, turn), turn));

  const oneModel = graph && first.items.length > 0;
  return [
    heading(
      oneModel ? format.modelName(first.items[0]) : "History",
      graph ? ["Every job of this model. ", h("a", { href: href("/") }, "Show all models")] : "Every tuning job, and what it gained.",
      compare,
    ),
    trend && trend.element,
    (filtered || first.items.length > 0) &&
      filters(
        "/",
        { graph, sort, order, size },
        "Filter",
        !graph && field("Model", input("model", model, { type: "search", placeholder: "Name, or job id", maxlength: 255 })),
        field("Device", input("device", device, { placeholder: "cpu, cuda, name", maxlength: 255 })),
        field("State", select("state", state, [["", "any"], ...STATES])),
      ),
    list,
  ];
}

function nothing(filtered) {
  if (filtered) return empty("No job matches", "Loosen the filters, or clear them.", h("a.button", { href: href("/") }, "Clear the filters"));
  const advice = ["Upload a model here, or run ", h("code", `intarsia tune MODEL --server ${new URL(".", location)}`)];
  return empty("No jobs yet", advice, h("a.button.primary", { href: href("/new") }, "Tune a model"));
}

function columns(query, picked, pick) {
  const sortable = (title, sort, firstOrder, cell, kind) => {
    const current = (query.sort ?? "created") === sort && (query.order ?? "desc");
    const order = current ? { asc: "desc", desc: "asc" }[current] : firstOrder;
    const link = amendingLink("a", `sort-${sort}`, { pages: null, sort, order }, title);
    return [link, cell, kind, current && `${current}ending`];
  };
  const tick = (job) =>
    job.state === "succeeded" &&
    h("input", {
      type: "checkbox",
      id: `pick-${job.id}`,
      checked: picked.has(job.id),
      "aria-label": `Compare job ${job.id.slice(0, 8)}`,
      onchange: (event) => pick(job.id, event.target.checked),
    });
  const name = (job) => {
    const asked = format.variant(job.options).map((text) => ` · ${text}`);
    const link = h("a.strong", { id: `job-${job.id}`, href: href(`/jobs/${job.id}`) }, format.modelName(job));
    return twoLines(link, [h("span.mono", job.id.slice(0, 8)), asked]);
  };
  const trend = (job) => !query.graph && h("a", { id: `trend-${job.id}`, href: href("/", { graph: job.graph_id }) }, "Trend");
  return [
    [h("span.unseen", "Compare"), tick, "tight tick"],
    sortable("Model", "model", "asc", name, "wrap"),
    ["Device", (job) => job.device_name ?? job.device_kind ?? format.NONE, "late"],
    ["State", (job) => badge(job.state)],
    sortable("Latency", "latency", "asc", latency, "number"),
    sortable("Speed-up", "speedup", "desc", (job) => h(job.speedup > 1.005 ? "strong.good" : "span", format.speedup(job.speedup)), "number"),
    ["Cache hits", cacheHits, "number"],
    sortable("Submitted", "created", "desc", (job) => when(job.created_at), "number"),
    [h("span.unseen", "Latency over time"), trend, "tight"],
  ];
}

function latency({ state, latency_us, options }) {
  if (latency_us == null) return state === "succeeded" ? h("span.muted", "not timed") : format.NONE;
  return twoLines(format.time(latency_us), Object.values(options.dims).some((sizes) => /,|\.\./.test(sizes)) && "first size");
}

function cacheHits({ cached, measured }) {
  return cached == null ? format.NONE : twoLines(format.share(cached, cached + measured), `${cached} of ${cached + measured}`);
}
