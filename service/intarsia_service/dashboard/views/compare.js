// Two jobs: what moved from the first plan to the second, and what it cost.

import { href } from "../address.js";
import { get } from "../api.js";
import { h } from "../dom.js";
import * as format from "../format.js";
import { backend, card, empty, field, filters, firstFew, heading, jobLink, select, table, tiles, twoLines } from "../widgets.js";

const KINDS = {
  backend: "Another backend",
  fusion: "Fused differently",
  kernel: "Another kernel",
  cost: "Timed again",
  added: "New nodes",
  removed: "Nodes gone",
};

const changed = (microseconds) => h(microseconds > 0 ? "span.bad" : microseconds < 0 ? "span.good" : "span", format.change(microseconds));

export async function compareView({ query: { a, b }, signal }) {
  const job = (id) => id && get(`/jobs/${encodeURIComponent(id)}`, {}, signal);
  const [recent, before, after] = await Promise.all([get("/jobs", { state: "succeeded", limit: 200 }, signal), job(a), job(b)]);
  const known = new Map([...recent.items, before, after].filter(Boolean).map((each) => [each.id, each]));
  const label = (each) => [format.modelName(each), each.id.slice(0, 8), ...format.variant(each.options), format.time(each.latency_us)].join(" · ");
  const choices = [["", "Choose a job"], ...[...known.values()].map((each) => [each.id, label(each)])];
  const top = heading("Compare", "What moved between two plans, and what it cost.");
  if (known.size < 2 && !(before && after)) {
    const advice = "Two jobs must have succeeded. Tune a model again with other options, then come back.";
    return [top, empty("Nothing to compare yet", advice, h("a.button.primary", { href: href("/new") }, "Tune a model"))];
  }
  const form = filters("/compare", {}, "Compare", field("Before", select("a", a, choices)), field("After", select("b", b, choices)));
  form.classList.add("even");
  if (!before || !after) return [top, form, empty("Choose two jobs", "Pick them above, or tick two in the history.")];
  return [top, form, report(before, after, await get(`/jobs/${before.id}/comparison/${after.id}`, {}, signal))];
}

function collectives(...reports) {
  const [before, after] = reports.map((report) => report?.collectives ?? []);
  const cost = (some) => format.sum(some, (each) => each.cost_us);
  const modelled = [...before, ...after].some((each) => each.cost_source === "modelled");
  return ["Collectives", changed(cost(after) - cost(before)), `${before.length} before, ${after.length} after${modelled ? "; modelled" : ""}`];
}

function report(before, after, comparison) {
  const { latency_change_us: change, significant, changes, moves, unchanged } = comparison;
  const side = (name, job) => [name, format.time(job.latency_us), [jobLink(job.id), ` · ${format.count(job.partitions.length, "partition")} · `, job.latency_us == null ? "not timed" : `spread ${format.time(job.spread_us)}`]];
  const verdict = change == null ? "One plan was not timed" : significant ? `${format.share(Math.abs(change), before.latency_us)} ${change > 0 ? "more" : "less"} time` : "Within the noise";
  const partitions = (job, some) => {
    if (!some.length) return format.NONE;
    const counts = [...Map.groupBy(some, (each) => each.backend)].map(([name, same]) => h("div", backend(name), same.length > 1 && ` × ${same.length}`));
    const link = h("a", { href: href(`/jobs/${job.id}/graph`, { partition: some[0].index }) }, format.time(format.sum(some, (each) => each.cost_us)));
    return h("div.pair", h("div", counts), link);
  };
  const nodes = (move) => (move.after.length ? move.after : move.before).flatMap((each) => each.nodes);
  const columns = [
    ["Nodes", (move) => twoLines(format.names(nodes(move)), KINDS[move.kind]), "wrap"],
    ["Before", (move) => partitions(before, move.before)],
    ["After", (move) => partitions(after, move.after)],
    ["Change", (move) => changed(move.change_us), "number"],
  ];
  const setups = [["Setting", (each) => format.words(each.what)], ["Before", (each) => each.before ?? h("span.muted", "not set"), "wrap"], ["After", (each) => each.after ?? h("span.muted", "not set"), "wrap"]];
  return [
    tiles(
      side("Before", before),
      side("After", after),
      ["Latency", significant ? changed(change) : format.change(change), verdict],
      ["Layout conversions", changed(comparison.conversions_change_us), `${before.conversions.length} before, ${after.conversions.length} after`],
      ...(before.sharding || after.sharding ? [collectives(before.sharding, after.sharding)] : []),
    ),
    card("What differed", null, changes.length ? table(setups, changes) : h("p.muted", "Nothing: the model, options, device and backends are the same.")),
    card(
      "What moved",
      `The largest change first. Unchanged: ${format.count(unchanged, "partition")}.`,
      moves.length ? firstFew(moves, 15, (some) => table(columns, some)) : h("p.muted", "Nothing: the two plans are the same."),
    ),
  ];
}
