// The side panel: the plan's slowest partitions, search results, or all that is known of one partition.

import { href } from "../address.js";
import { advice } from "../advice.js";
import { request, url } from "../api.js";
import { h, put } from "../dom.js";
import { stepsDisagree } from "../doubts.js";
import * as format from "../format.js";
import { backend, badge, facts, failure, firstFew, loading } from "../widgets.js";
import { opsOfNodes } from "./timeline.js";

const section = (title, ...children) => h("section", h("h3", title), children);
const entry = (left, right, aside) => [h("span.line", h("span", left), h("span.figure", right)), aside && h("span.aside", aside)];
const list = (items, few, draw) => firstFew(items, few, (some) => h("ul.entries", some.map((item) => h("li", draw(item)))));
const choice = (onclick, content) => h("button.entry", { type: "button", onclick }, content);

export function overview(plan, choose) {
  const opsOf = opsOfNodes(plan);
  const slowest = [...plan.partitions.entries()].sort((a, b) => b[1].cost_us - a[1].cost_us);
  const draw = ([place, each]) => choice(() => choose(place), entry(opsOf(each.nodes), format.time(each.cost_us), format.names(each.nodes, 2)));
  return [
    h("h2", `${format.count(plan.nodes.length, "node")} in ${format.count(plan.partitions.length, "partition")}`),
    h("p.muted", "Choose a partition to see what it holds, and the rivals that it beat."),
    section("Slowest partitions", list(slowest, 10, draw)),
  ];
}

export function matches(found, choose) {
  return [
    h("h2", { role: "status" }, `${format.count(found.length, "node")} found`),
    !found.length && h("p.muted", "Try part of a node’s name, an op such as Conv, or a tensor’s name."),
    list(found, 30, ({ node, place, index }) => choice(() => choose(place, index), entry(node.name, node.op))),
  ];
}

export function partitionPanel({ job, plan, place, partition, chosenNode, opened }) {
  const nodes = new Map(plan.nodes.map((node) => [node.name, node]));
  const members = partition.nodes.map((name) => nodes.get(name));
  const made = new Set(members.flatMap((node) => node.outputs));
  const inside = new Set(members);
  const readOutside = new Set([...plan.outputs, ...plan.nodes.flatMap((node) => (inside.has(node) ? [] : node.inputs))]);
  const inputs = new Set(members.flatMap((node) => node.inputs).filter((name) => !made.has(name)));
  const boundary = [...[...inputs].map((name) => ["in", name]), ...[...made].filter((name) => readOutside.has(name)).map((name) => ["out", name])];
  const [layouts, placements] = [partition.layouts, job.sharding?.placements ?? {}].map((each) => new Map(Object.entries(each)));
  const tensor = ([side, name]) => entry(name, side, [plan.types[name], format.order(layouts.get(name)), placements.get(name)].filter(Boolean).join(" · "));
  const node = (each) => entry(each.name, each.op, each.outputs.map((name) => plan.types[name]).join(", "));
  const conversion = (each) => entry(each.tensor, format.time(each.cost_us), `${format.order(each.source)} → ${format.order(each.target)}`);
  const collective = (each) =>
    entry(each.tensor, format.time(each.cost_us), `${format.words(each.kind)} along ${each.mesh_axis}: ${each.source} → ${each.target}, ${each.cost_source}`);
  const collectives = job.sharding?.collectives.filter((each) => inputs.has(each.tensor) || made.has(each.tensor)) ?? [];
  const schedule = Object.entries(partition.schedule).map(([name, value]) => `${name}=${JSON.stringify(value)}`).join(", ");
  const path = `/jobs/${job.id}/graph`;
  return [
    h("h2", opsOfNodes(plan)(partition.nodes)),
    facts([
      ["Backend", backend(partition.backend)],
      ["Cost", `${format.time(partition.cost_us)}, ${partition.cost_source}${stepsDisagree(job) ? " but unreliable" : ""} · ${format.share(partition.cost_us, job.predicted_us)} of the plan`],
      partition.alone_us != null && ["Alone", `${format.time(partition.alone_us)}, as its rivals were timed`],
      ["Rule", partition.rule_name],
      schedule && ["Schedule", schedule],
    ]),
    h(
      "div.actions",
      !opened && h("a.button", { href: href(path, { size: job.size || null, open: place }) }, "Draw its nodes"),
      partition.generated && h("button", { type: "button", onclick: () => showSource(job, place) }, "Source"),
      h("a.button", { href: href("/costs", { key: partition.cost_key }) }, "Schedules"),
    ),
    chosenNode != null && members[chosenNode] && section("Chosen node", list([members[chosenNode]], 1, node)),
    section("Rivals that lost", partition.rivals.length ? list(partition.rivals, 5, (each) => rival(each, partition, plan, job)) : h("p.muted", "No other candidate held these nodes.")),
    section("Nodes", list(members, 6, node)),
    section(job.sharding ? "Layouts and placements" : "Layouts", list(boundary, 6, tensor)),
    partition.conversions.length > 0 && section("Conversions", list(partition.conversions, 6, conversion)),
    collectives.length > 0 && section("Collectives", list(collectives, 6, collective)),
  ];
}

function rival(each, winner, plan, job) {
  const same = each.nodes.length === winner.nodes.length && each.nodes.every((name, place) => name === winner.nodes[place]);
  const what = !each.nodes.length ? "the whole model" : same ? "the same nodes" : other(each.nodes, winner.nodes, plan);
  const layouts = [...new Set(Object.values(each.layouts).map(format.order))].join(", ") || (each.nodes.length > 0 && "row-major");
  const why = each.reason ? advice(each.reason) : each.outcome === "unmeasured" ? whyUnmeasured(job) : each.margin_us < 0 && "Quicker alone, but not within the whole plan.";
  const figure = each.cost_us == null ? badge(each.outcome) : [format.time(each.cost_us), each.margin_us != null && h("span.muted", ` (${format.change(each.margin_us)})`)];
  return entry(backend(each.backend), figure, [what, layouts, why].filter(Boolean).join(" · "));
}

function whyUnmeasured(job) {
  const passedOver = "a job times only the likeliest rivals of its slowest partitions";
  return `Not timed: ${job.budget_exhausted ? `the budget ran out, and ${passedOver}` : passedOver}.`;
}

/** Says how much of the winner a rival covers, since only then can their times be compared. */
function other(nodes, winning, plan) {
  const shared = new Set(nodes).intersection(new Set(winning)).size;
  const held = shared === winning.length ? "its nodes" : `${shared} of its ${winning.length} nodes`;
  const more = nodes.length > shared ? ` and ${nodes.length - shared} more` : "";
  return `${opsOfNodes(plan)(nodes)} from ${nodes[0]} · ${held}${more}`;
}

async function showSource(job, place) {
  const body = h("div", loading());
  const close = h("button", { type: "button", onclick: () => dialog.close() }, "Close");
  const dialog = h("dialog", { "aria-label": "Generated source", onclose: () => dialog.remove() }, h("header", h("h2", "Generated source"), close), body);
  document.querySelector("main").appendChild(dialog).showModal();
  const source = request(url(`/jobs/${job.id}/partitions/${place}/source`, { size: job.size })).then((response) => response.text());
  put(body, await source.then((code) => h("pre", { tabindex: 0 }, code), failure));
}
