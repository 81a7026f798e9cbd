// The result of a job that succeeded, at one of its sizes.

import { href } from "../address.js";
import { reworded } from "../advice.js";
import { h } from "../dom.js";
import { doubts } from "../doubts.js";
import * as format from "../format.js";
import { opsOfNodes, timeline } from "../graph/timeline.js";
import { sizeLabel, speedupOf } from "../sizes.js";
import { backendColour } from "../theme.js";
import { backend, bar, card, facts, firstFew, swatch, table, tiles, twoLines } from "../widgets.js";

export function result(job, plan) {
  const [best] = Object.entries(job.baselines).filter(([, time]) => time != null).sort((a, b) => a[1] - b[1]);
  return [
    doubts(job),
    tiles(
      job.latency_us == null
        ? ["Predicted latency", format.time(job.predicted_us), `${format.sentence(job.predicted_source)} The ranks were not timed.`]
        : ["Latency", format.time(job.latency_us), `Median; spread ${format.time(job.spread_us)}`],
      ["Speed-up", format.speedup(job.speedup), job.speedup ? `Over ${best[0]} alone` : best ? "The plan was not timed" : "No runtime raced it"],
      ["Cache hits", format.share(job.cached, job.cached + job.measured), `${job.cached} reused, ${job.measured} measured${job.sizes.length > 1 ? ", in all sizes" : ""}`],
      ["Largest error", format.error(job.max_error), `Limit ${job.tolerance.toExponential(1)}`],
    ),
    race(job),
    job.sizes.length > 0 && sizes(job),
    plan ? timeSpent(job, plan) : card("Where the time goes", "This job stored no graph for this size. A rerun does."),
    job.sharding && sharding(job.sharding),
    details(job),
  ];
}

function race(job) {
  const baselines = Object.entries(job.baselines).map(([name, time]) => [`${name} alone`, time, job.baseline_spreads_us[name]]);
  const rows = [...(job.latency_us == null ? [] : [["Intarsia’s plan", job.latency_us, job.spread_us, true]]), ...baselines];
  if (!baselines.length) return null;
  const longest = Math.max(...rows.map(([, time, spread]) => (time ?? 0) + (spread ?? 0) / 2));
  const drawn = ([, time, spread = 0, own]) => {
    if (time == null) return h("span.muted", "It failed; the notes below say why");
    const whisker = { left: `${(100 * Math.max(0, time - spread / 2)) / longest}%`, width: `${(100 * spread) / longest}%` };
    return h("span.race", bar(time / longest, own ? "var(--accent)" : "var(--faint)"), h("i", { style: whisker }));
  };
  return card(
    job.latency_us == null ? "The baselines" : "The plan and the baselines",
    `Measured by ${!job.raced ? "an earlier" : job.sizes.length > 1 ? "this or an earlier" : "this"} job, in shuffled turns${job.sharding ? "; a baseline has one device" : ""}. A whisker is as wide as the interquartile range.`,
    table(
      [
        ["Runner", ([name, , , own]) => h(own ? "strong" : "span", name), "tight title"],
        [h("span.unseen", "Bar"), drawn, "grow"],
        ["Median", ([, time]) => format.time(time), "number"],
        ["Spread", ([, , spread]) => format.time(spread), "number"],
        ["Plan’s speed-up", ([, time, , own]) => !own && format.speedup(time && job.latency_us ? time / job.latency_us : null), "number"],
      ],
      rows,
    ),
  );
}

function sizes(job) {
  const best = (row) => Math.min(...Object.values(row.baselines).filter((time) => time != null));
  const columns = [
    ["Size", (row, size) => (size === job.size ? h("strong", sizeLabel(row)) : h("a", { href: href(`/jobs/${job.id}`, { size }) }, sizeLabel(row))), "wrap"],
    job.sizes.some((row) => row.runtime) && ["Winner", (row) => (row.runtime ? `${row.runtime} alone` : "Intarsia’s partitions")],
    ["Latency", (row) => format.time(row.latency_us), "number"],
    ["Best baseline", (row) => format.time(isFinite(best(row)) ? best(row) : null), "number"],
    ["Speed-up", (row) => format.speedup(speedupOf(row)), "number"],
    ["Largest error", (row) => format.error(row.max_error), "number"],
  ];
  return card("Sizes", "The plan holds all of these. The rest of this page shows the one in bold.", table(columns.filter(Boolean), job.sizes));
}

function timeSpent(job, plan) {
  const opsOf = opsOfNodes(plan);
  const toPartition = (partition) => href(`/jobs/${job.id}/graph`, { size: job.size || null, partition });
  const partitions = plan.partitions.map((partition, place) => ({ ...partition, place }));
  const kinds = [...Map.groupBy(partitions, (each) => `${each.backend} ${opsOf(each.nodes)}`).values()].map((same) => {
    const slowest = same.reduce((a, b) => (b.cost_us > a.cost_us ? b : a));
    const link = h("a", { href: toPartition(slowest.place) }, opsOf(slowest.nodes));
    return { link, same, where: backend(slowest.backend), colour: backendColour(slowest.backend) };
  });
  const others = [["Layout conversions", partitions.flatMap((each) => each.conversions)], ["Collectives", job.sharding?.collectives ?? []]]
    .filter(([, same]) => same.length)
    .map(([link, same]) => ({ link, same, where: swatch("var(--faint)", "between partitions"), colour: "var(--faint)" }));
  const rows = [...kinds, ...others].map((row) => ({ ...row, cost: format.sum(row.same, (each) => each.cost_us) })).sort((a, b) => b.cost - a.cost);
  const total = format.sum(rows, (row) => row.cost);
  const modelled = (row) => row.same.some((each) => each.cost_source === "modelled") && h("span.aside", "modelled ");
  const columns = [
    ["Ops", (row) => row.link, "wrap"],
    ["Backend", (row) => row.where],
    ["Count", (row) => row.same.length, "number"],
    ["Time", (row) => [modelled(row), format.time(row.cost)], "number"],
    ["Share", (row) => format.share(row.cost, total), "number"],
    [h("span.unseen", "Bar"), (row) => bar(row.cost / (rows[0].cost || 1), row.colour), "third"],
  ];
  return card(
    "Where the time goes",
    [
      partitions.length > 1 && `The strip shows the ${partitions.length} partitions in running order. `,
      `The steps add up to ${format.time(total)}, without the overhead of a call.`,
    ],
    timeline(plan, (place) => (location.hash = toPartition(place))),
    firstFew(rows, 8, (some) => table(columns, some)),
  );
}

function sharding(report) {
  const collectives = [
    ["Collective", (each) => twoLines(format.words(each.kind), `along ${each.mesh_axis}`)],
    ["Tensor", (each) => each.tensor, "wrap"],
    ["Placement", (each) => h("code", `${each.source} → ${each.target}`)],
    ["Size", (each) => format.bytes(each.nbytes), "number"],
    ["Time", (each) => twoLines(format.time(each.cost_us), each.cost_source), "number"],
  ];
  const tensors = (same) => firstFew(same.map(([tensor]) => tensor), 20, (some) => h("p", some.join(", ")));
  const placements = [
    ["Placement", ([placement]) => h("code", placement), "tight"],
    ["Tensors", ([, same]) => tensors(same)],
  ];
  return card(
    "Sharding",
    "The partitions above are one device’s. Along each axis of the mesh, a tensor is sharded on its axis n (S[n]), replicated (R), or held as partial sums (P).",
    facts([
      ["Mesh", report.mesh],
      ["Transport", report.transport === "turns" ? "None: the ranks took turns" : report.transport.toUpperCase()],
      ["Memory", `${format.bytes(report.memory_bytes)} on each device`],
      ["Time", `${format.time(report.compute_us)} computing, ${format.time(report.communication_us)} communicating`],
    ]),
    report.collectives.length > 0 && firstFew(report.collectives, 8, (some) => table(collectives, some)),
    firstFew([...Map.groupBy(Object.entries(report.placements), ([, placement]) => placement)], 8, (some) => table(placements, some)),
  );
}

function details(job) {
  const listed = (object, text) => Object.entries(object ?? {}).map(text).join(", ");
  const ruledOut = listed(Object.fromEntries(Object.entries(job.outcomes).filter(([name]) => name !== "ok")), ([name, n]) => `${n} ${format.words(name)}`);
  const { specs, pins, backends, state } = job.options;
  const pairs = [
    ["Job", h("span.mono", job.id)],
    ["Took", format.duration((new Date(job.finished_at) - new Date(job.started_at)) / 1000)],
    ["Candidates", [`${job.candidates} distinct: ${job.measured} measured, ${job.cached} reused, ${job.unmeasured} not measured. `,
      job.measured > 0 && h("a", { href: href("/costs", { job_id: job.id }) }, "See the measurements")]],
    ["Ruled out", ruledOut],
    ["Backends", listed(job.backend_versions, ([name, version]) => `${name} ${version}`) || backends.join(", ")],
    ["Specs", specs.map((spec) => spec.name ?? spec).join(", ")],
    ["Layouts", listed(job.layouts, (pair) => pair.join(" "))],
    ["State", state?.join(", ")],
    ["Pins", listed(pins, ([nodes, name]) => `${nodes}=${name}`)],
    ["Notes", job.notes.length > 0 && job.notes.map((note) => h("p", reworded(note)))],
  ];
  return card("Details", null, facts(pairs.filter(([, value]) => value)));
}
