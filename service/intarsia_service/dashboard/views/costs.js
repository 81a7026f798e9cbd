// The cost database: a query, its roofline, and its rows.

import { go, href } from "../address.js";
import { advice } from "../advice.js";
import { download, get, url } from "../api.js";
import { chart, logAxis, plain } from "../charts.js";
import { h } from "../dom.js";
import * as format from "../format.js";
import { backendColour, resolved } from "../theme.js";
import { actionButton, amend, backend, badge, card, cursorOf, empty, field, filters, heading, input, jobLink, pageOfRows, pager, select, twoLines, typedFilters } from "../widgets.js";

const OUTCOMES = ["ok", "unsupported", "wrong", "crashed", "hung", "out_of_memory"];
const PAGE_SIZE = 25;
const MOST_POINTS = 1000;

const gigaflops = (cost) => cost.flops / cost.cost_us / 1e3;
const intensity = (cost) => cost.flops / cost.traffic_bytes;
const opsOf = (cost) => format.ops(cost.ops.split("+")) || format.NONE;

const deviceNames = (targets) => new Map(targets.map((each) => [each.device_fingerprint, each.device_model ?? each.device_fingerprint]));

/** Devices of one model are told apart by the start of their fingerprints. */
export function deviceChoices(targets) {
  const devices = deviceNames(targets);
  const namesakes = Map.groupBy(devices.values(), (model) => model);
  return [...devices].map(([id, model]) => [id, namesakes.get(model).length > 1 ? `${model} (${id.slice(0, 6)})` : model]);
}

export async function costsView({ query, signal }) {
  const { op, shape, dtype, backend: name, device, outcome, key, job_id } = query;
  const asked = { op, shape, dtype, backend: name, device, outcome, key, job_id };
  const [page, timed, targets] = await Promise.all([
    get("/costs", { ...asked, cursor: cursorOf(query), limit: PAGE_SIZE }, signal).catch(keepRefusal),
    (outcome ?? "ok") === "ok" && get("/costs", { ...asked, outcome: "ok", limit: MOST_POINTS }, signal).catch(keepRefusal),
    get("/costs/targets", {}, signal),
  ]);
  const filtered = Object.values(asked).some(Boolean);
  const narrowed = key ? "Every schedule tried for one cost key. " : job_id && page.items.length > 0 && ["What job ", jobLink(encodeURIComponent(page.items[0].job_id)), " measured. "];
  const outlet = h("div");
  const downloadCsv = async () => {
    await download(url("/costs.csv", { key, ...typedFilters() }));
    if (!signal.aborted) amend({}); // so that the table shows what the file holds
  };
  return [
    heading(
      "Costs",
      narrowed ? [narrowed, h("a", { href: href("/costs") }, "Show all costs")] : "Every measurement, newest first: one row for each schedule tried.",
      targets.items.length > 0 && h("a.button", { href: href("/costs/predictions", { device }) }, "Predictions"),
      (filtered || page.items.length > 0) && actionButton("button", "Download CSV", outlet, downloadCsv),
    ),
    outlet,
    (filtered || page.items.length > 0) &&
      filters(
        "/costs",
        { key },
        "Search",
        field("Op", input("op", op, { type: "search", placeholder: "e.g. Conv" })),
        field("Shape", input("shape", shape, { placeholder: "e.g. 1×64×7×7" })),
        field("Type", input("dtype", dtype, { placeholder: "e.g. float32" })),
        field("Backend", select("backend", name, [["", "any"], ...[...new Set(targets.items.map((each) => each.backend))].sort().map((each) => [each, each])])),
        field("Device", select("device", device, [["", "any"], ...deviceChoices(targets.items)])),
        field("Outcome", select("outcome", outcome, [["", "any"], ...OUTCOMES])),
        field("Job", input("job_id", job_id, { placeholder: "Its id" })),
      ),
    timed && roofline(timed.items, signal),
    page.items.length ? pageOfRows(columns(deviceNames(targets.items)), page.items) : nothing(filtered, page.refusal),
    pager(query, page.next_cursor),
  ];
}

/** A mistyped filter must leave the form on the page, to be mended. */
function keepRefusal(error) {
  if (error.status !== 422) throw error;
  return { items: [], refusal: advice(error.message) };
}

function nothing(filtered, refusal) {
  if (!filtered) return empty("No costs yet", "Each job adds what it measures.", h("a.button.primary", { href: href("/new") }, "Tune a model"));
  const remedy = refusal ?? "An op, a shape or a type must be given whole. Loosen the filters, or clear them.";
  return empty("No cost matches", remedy, h("a.button", { href: href("/costs") }, "Clear the filters"));
}

function columns(devices) {
  const time = (cost) => (cost.cost_us == null ? badge(cost.outcome) : twoLines(format.time(cost.cost_us), cost.spread_us != null && `spread ${format.time(cost.spread_us)}`));
  const schedule = (cost) => Object.entries(JSON.parse(cost.schedule) ?? {}).map(([name, value]) => `${name}=${JSON.stringify(value)}`).join(" ");
  return [
    ["Partition", (cost) => twoLines(h("a.strong", { href: href("/costs", { key: cost.key }) }, opsOf(cost)), [cost.signature, cost.detail && h("div", cost.detail)]), "wrap"],
    ["Backend", (cost) => twoLines(backend(cost.backend), schedule(cost)), "wide"],
    ["Device", (cost) => twoLines(devices.get(cost.device_fingerprint) ?? cost.device_fingerprint, `${format.count(cost.threads, "thread")}, ${cost.precision}`), "wide"],
    ["Time", time, "number"],
    ["GFLOP/s", (cost) => (cost.flops && cost.cost_us ? format.figure(gigaflops(cost)) : format.NONE), "number"],
    ["Source", (cost) => twoLines(cost.source, cost.job_id && jobLink(encodeURIComponent(cost.job_id))), "tight"],
  ];
}

function roofline(timed, signal) {
  const moving = timed.filter((cost) => cost.cost_us && cost.traffic_bytes);
  const points = moving.filter((cost) => cost.flops);
  if (!points.length) return null;
  const peak = Math.max(...points.map(gigaflops));
  // A look-up reads a sliver of the table that its traffic counts whole.
  const streaming = moving.filter((cost) => cost.flops || !/Gather|Slice/.test(cost.ops));
  const bandwidth = Math.max(...streaming.map((cost) => cost.traffic_bytes / cost.cost_us / 1e3));
  const ridge = peak / bandwidth;
  const [left, right] = [Math.min(ridge, ...points.map(intensity)) / 2, Math.max(ridge, ...points.map(intensity)) * 2];
  const traces = () => [
    ...[...Map.groupBy(points, (cost) => cost.backend)].map(([name, some]) => ({
      name: plain(name),
      mode: "markers",
      x: some.map(intensity),
      y: some.map(gigaflops),
      customdata: some.map((cost) => cost.key),
      hoverinfo: "text",
      hovertext: some.map((cost) => [opsOf(cost), cost.signature.slice(0, 100), `${format.time(cost.cost_us)}, ${format.figure(gigaflops(cost))} GFLOP/s`].map(plain).join("<br>")),
      marker: { color: resolved(backendColour(name)), size: 7, opacity: 0.65 },
    })),
    {
      name: `Best seen: ${format.figure(bandwidth)} GB/s and ${format.figure(peak)} GFLOP/s`,
      mode: "lines",
      x: [left, ridge, right],
      y: [left * bandwidth, peak, peak],
      hoverinfo: "skip",
      line: { color: resolved("var(--muted)"), width: 1.5, dash: "dash" },
    },
  ];
  return card(
    "Roofline",
    `Products and convolutions among the newest ${format.count(timed.length, "timed row")}. The roof is the best among those rows, and not the hardware’s rating.`,
    chart({
      label: `A roofline of ${format.count(points.length, "measurement")}; the table below has the figures`,
      traces,
      xaxis: logAxis("Arithmetic intensity (FLOP per byte)", [left, right]),
      yaxis: logAxis("GFLOP/s", [left * bandwidth, ...points.map(gigaflops)]),
      onPick: (key) => go("/costs", { key }),
      signal,
    }),
  );
}
