// Two jobs: what moved from the first plan to the second, and what it cost.

import { go, href } from "../address.js";
import { advice } from "../advice.js";
import { get } from "../api.js";
import { h } from "../dom.js";
import { doubts } from "../doubts.js";
import * as format from "../format.js";
import { atSize, jobSizeChooser, sizeLabel, sizeLabels } from "../sizes.js";
import { backend, card, empty, fewNames, field, filters, firstFew, heading, jobLink, notice, select, table, tiles, twoLines, typedFilters } from "../widgets.js";

const KINDS = {
  backend: "Another backend",
  fusion: "Fused differently",
  kernel: "Another kernel",
  cost: "Timed again",
  added: "New nodes",
  removed: "Nodes gone",
};

const changed = (microseconds) => h(microseconds > 0 ? "span.bad" : microseconds < 0 ? "span.good" : "span", format.change(microseconds));

export async function compareView({ query, signal }) {
  const { a, b } = query;
  const job = (id) => id && get(`/jobs/${encodeURIComponent(id)}`, {}, signal);
  const [recent, before, after] = await Promise.all([get("/jobs", { state: "succeeded", limit: 200 }, signal), job(a), job(b)]);
  const known = new Map([...recent.items, before, after].filter(Boolean).map((each) => [each.id, each]));
  const label = (each) =>
    [format.modelName(each), each.id.slice(0, 8), !each.options.threads && "every core", ...format.variant(each.options), format.date(each.created_at)].filter(Boolean).join(" · ");
  const choices = [["", "Choose a job"], ...[...known.values()].map((each) => [each.id, label(each)])];
  const top = heading("Compare", "What moved between two plans, and what it cost.");
  if (known.size < 2 && !(before && after)) {
    const remedy = "Two jobs must have succeeded. Tune a model again with other options, then come back.";
    return [top, empty("Nothing to compare yet", remedy, h("a.button.primary", { href: href("/new") }, "Tune a model"))];
  }
  const swap = () => {
    const typed = typedFilters();
    go("/compare", { a: typed.b, b: typed.a, ...(typed.a === a && typed.b === b && { a_size: query.b_size, b_size: query.a_size }) });
  };
  const pickers = [field("Before", select("a", a, choices)), h("button", { type: "button", onclick: swap }, "Swap"), field("After", select("b", b, choices))];
  const form = filters("/compare", { b_size: a ? null : query.b_size }, "Compare", pickers);
  form.classList.add("even");
  if (!before || !after) return [top, form, empty("Choose two jobs", "Pick them above, or tick two in the history.")];
  const unfinished = [before, after].find((each) => each.state !== "succeeded");
  if (unfinished) return [top, form, empty("Choose jobs that succeeded", ["Job ", jobLink(unfinished.id), " has no plan to compare."])];

  const [first, second] = atSizes(before, after, query);
  const sizes = h(
    "div.toolbar",
    jobSizeChooser("a_size", "Size before", first, (place) => go("/compare", { a, b, a_size: place })),
    jobSizeChooser("b_size", "Size after", second, (place) => go("/compare", { a, b, a_size: first.size, b_size: place })),
  );
  const body = await get(`/jobs/${before.id}/comparison/${after.id}`, { size: first.size, other_size: second.size }, signal).then(
    (comparison) => report(first, second, comparison),
    (error) => (error.status === 404 ? empty("These sizes cannot be compared", advice(error.message)) : Promise.reject(error)),
  );
  return [top, form, sizes, body];
}

/** A size that the address leaves open is the same as the other job's, where both have it. */
function atSizes(before, after, { a_size: first, b_size: second }) {
  const [left, right] = [before, after].map(sizeLabels);
  first ??= second === undefined ? left.findIndex((label) => right.includes(label)) : left.indexOf(right[second]);
  const chosen = atSize(before, first);
  return [chosen, atSize(after, second ?? right.indexOf(left[chosen.size]))];
}

function collectives(...reports) {
  const [before, after] = reports.map((report) => report?.collectives ?? []);
  const cost = (some) => format.sum(some, (each) => each.cost_us);
  const modelled = [...before, ...after].some((each) => each.cost_source === "modelled");
  return ["Collectives", changed(cost(after) - cost(before)), `${before.length} before, ${after.length} after${modelled ? "; modelled" : ""}`];
}

function report(before, after, comparison) {
  const { latency_change_us: change, significant, changes, moves, unchanged, partition_counts: counts, conversion_counts: conversions } = comparison;
  const side = (name, job, count) => [name, format.time(job.latency_us), [jobLink(job.id), ` · ${format.count(count, "partition")} · `, job.latency_us == null ? "not timed" : `spread ${format.time(job.spread_us)}`]];
  const verdict = change == null ? "One plan was not timed" : significant ? `${format.share(Math.abs(change), before.latency_us)} ${change > 0 ? "more" : "less"} time` : "Within the noise";
  const partitions = (job, some, move) => {
    if (!some.length) return format.NONE;
    const backends = [...Map.groupBy(some, (each) => each.backend)].map(([name, same]) => h("div", backend(name), same.length > 1 && ` × ${same.length}`));
    const moved = some.find((each) => each.nodes.includes(move.nodes[0])) ?? some[0];
    const link = h("a", { href: href(`/jobs/${job.id}/graph`, { size: job.size || null, partition: moved.index }) }, format.time(format.sum(some, (each) => each.cost_us)));
    return h("div.pair", h("div", backends), link);
  };
  const kind = (move) => {
    const stayed = move.kind === "backend" ? format.sum(move.after, (each) => each.nodes.length) - move.nodes.length : 0;
    return [KINDS[move.kind], stayed > 0 && `; the times include ${format.count(stayed, "node")} that stayed`];
  };
  const columns = [
    ["Nodes", (move) => twoLines(fewNames(move.nodes), kind(move)), "wrap"],
    ["Before", (move) => partitions(before, move.before, move)],
    ["After", (move) => partitions(after, move.after, move)],
    ["Change", (move) => changed(move.change_us), "number"],
  ];
  const setups = [["Setting", (each) => format.words(each.what), "title"], ["Before", (each) => each.before ?? h("span.muted", "not set"), "text"], ["After", (each) => each.after ?? h("span.muted", "not set"), "text"]];
  const [sizeBefore, sizeAfter] = [before, after].map((job) => sizeLabel({ dims: job.dims }) || "its fixed shapes");
  return [
    sizeBefore !== sizeAfter && notice("warn", `The sizes differ: one plan was timed at ${sizeBefore}, and the other at ${sizeAfter}.`),
    doubts(before, h("strong", "Before: ")),
    doubts(after, h("strong", "After: ")),
    tiles(
      side("Before", before, counts[0]),
      side("After", after, counts[1]),
      ["Latency", significant ? changed(change) : format.change(change), verdict],
      ["Layout conversions", changed(comparison.conversions_change_us), `${conversions[0]} before, ${conversions[1]} after`],
      ...(before.sharding || after.sharding ? [collectives(before.sharding, after.sharding)] : []),
    ),
    card("What differed", null, changes.length ? table(setups, changes) : h("p.muted", "Nothing: the model, options, device and backends are the same.")),
    card(
      "What moved",
      `The largest change first. Unchanged: ${format.count(unchanged, "partition")}.`,
      moves.length ? firstFew(moves, 15, (some) => table(columns, some)) : h("p.muted", `Nothing: the two plans have the same partitions${before.sizes.length + after.sizes.length ? " at this size" : ""}.`),
    ),
  ];
}
