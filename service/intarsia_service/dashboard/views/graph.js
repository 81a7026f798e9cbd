// A plan drawn. The address holds the size, the level (`open`, `start`, `stop`), what is chosen, the search and the colouring.

import { currentAddress, go, href, remember } from "../address.js";
import { get } from "../api.js";
import { h, put } from "../dom.js";
import { doubts } from "../doubts.js";
import * as format from "../format.js";
import { canvas } from "../graph/canvas.js";
import { matches, overview, partitionPanel } from "../graph/panel.js";
import { opsOfNodes, timeline } from "../graph/timeline.js";
import { atSize } from "../sizes.js";
import { backend, failure, input, loading, select } from "../widgets.js";
import { jobHeading } from "./job-heading.js";

const number = (text) => (text === undefined ? null : Number(text));

export async function graphView({ id, query, signal }) {
  const path = `/jobs/${id}/graph`;
  const opened = number(query.open);
  const { size } = query;
  const [job, plan, drawing] = await Promise.all([
    get(`/jobs/${id}`, {}, signal).then((each) => (each.sizes ? atSize(each, size) : each)),
    get(path, { size }, signal),
    get(`/jobs/${id}/drawing`, { size, partition: opened, start: query.start, stop: query.stop }, signal),
  ]);
  const toLevel = (level) => go(path, { size, colour: currentAddress().query.colour, ...level });
  const panel = h("aside.panel", { tabindex: -1, "aria-label": "Details" });
  const strip = timeline(plan, choose);
  const picture = canvas(drawing, pickBox, signal);
  let turn = 0; // so that a slow answer cannot replace a later one

  function pickBox(box) {
    if (box.kind === "group") toLevel({ open: opened, start: box.start, stop: box.stop });
    else if (opened === null) choose(box.start);
    else choose(opened, box.start);
  }

  /** On a narrow screen, a raised panel lies over the foot of the page. */
  async function choose(place, node = null, raised = true) {
    const unit = opened === null ? place : node;
    const elsewhere = unit !== null && (unit < (query.start ?? 0) || unit >= (query.stop ?? Infinity));
    if (opened !== null && opened !== place) return toLevel({ partition: place, node });
    if (elsewhere) return toLevel({ open: opened, partition: place, node });
    remember({ partition: place, node });
    mark(place, unit);
    if (panel.contains(document.activeElement)) panel.focus();
    panel.classList.toggle("raised", raised);
    const mine = ++turn;
    put(panel, loading());
    const content = await get(`/jobs/${id}/partitions/${place}`, { size }, signal).then(
      (partition) => partitionPanel({ job, plan, place, partition, chosenNode: node, opened: opened !== null }),
      failure,
    );
    const close = h("button.quiet.close", { type: "button", "aria-label": "Close the partition", onclick: dismiss }, "×");
    if (mine === turn) put(panel, close, content);
  }

  function mark(place, unit) {
    picture.select(unit ?? -1);
    [...strip.children].forEach((piece, each) => piece.classList.toggle("selected", each === place));
  }

  function dismiss() {
    turn += 1;
    panel.classList.remove("raised");
    remember({ partition: null, node: null, q: search.value });
    mark(null, null);
    if (panel.contains(document.activeElement)) panel.focus();
    const found = highlight();
    put(panel, found ? matches(found, choose) : overview(plan, choose));
    return found;
  }

  function highlight() {
    const found = search.value.trim() ? findNodes(plan, search.value) : null;
    const here = (match) => (opened === null ? [match.place] : match.place === opened ? [match.index] : []);
    picture.highlight(found && found.flatMap(here));
    return found;
  }

  const search = input("q", query.q, { type: "search", placeholder: "Find a node, op or tensor", "aria-label": "Find a node", oninput: dismiss });
  const onsubmit = (event) => {
    event.preventDefault();
    const [first] = highlight() ?? [];
    if (first) choose(first.place, first.index);
  };
  const legend = h("div.legend");
  const colouring = select("colour", opened === null ? query.colour : "", [["", "Colour by backend"], ["cost", "Colour by cost"]]);
  const colour = () => {
    picture.element.dataset.colour = colouring.value;
    const slowest = Math.max(0, ...drawing.boxes.map((box) => box.cost_us ?? 0));
    put(legend, colouring.value ? ["0", h("span.ramp"), format.time(slowest)] : [...new Set(plan.partitions.map((each) => each.backend))].map(backend));
  };
  colouring.ariaLabel = "Colouring";
  colouring.hidden = opened !== null; // only partitions have costs
  colouring.addEventListener("change", () => {
    remember({ colour: colouring.value });
    colour();
  });
  addEventListener("keydown", (event) => event.key === "Escape" && !document.querySelector("dialog") && dismiss(), { signal });

  colour();
  const chosen = number(query.partition) ?? opened;
  if (chosen === null) dismiss();
  else {
    highlight();
    choose(chosen, number(query.node), query.partition !== undefined);
  }
  return h(
    "div.workbench",
    jobHeading(job, "Graph", signal),
    doubts(job),
    h("div.toolbar", h("form", { role: "search", onsubmit }, search), colouring, legend, trail(path, query, drawing)),
    strip,
    h("div.stage", picture.element, panel),
  );
}

function findNodes(plan, text) {
  const wanted = text.toLowerCase().replaceAll(" ", "");
  const nodes = new Map(plan.nodes.map((node) => [node.name, node]));
  const matching = (each) => each.toLowerCase().replaceAll(" ", "").includes(wanted);
  const opsOf = opsOfNodes(plan);
  return plan.partitions.flatMap((partition, place) => {
    const fused = wanted.includes("+") && matching(opsOf(partition.nodes));
    const members = partition.nodes.map((name, index) => ({ node: nodes.get(name), place, index }));
    return members.filter(({ node }) => fused || [node.name, node.op, ...node.inputs, ...node.outputs].some(matching));
  });
}

function trail(path, { size, open, start, stop, colour }, drawing) {
  if (open === undefined && start === undefined) {
    return drawing.boxes.some((box) => box.kind === "group") && h("span.trail.muted", "Choose a group to open it");
  }
  const partition = `Partition ${Number(open) + 1}`;
  const steps = [
    h("a", { href: href(path, { size, colour, partition: open }) }, "Whole plan"),
    open !== undefined && (start === undefined ? partition : h("a", { href: href(path, { size, colour, open }) }, partition)),
    start !== undefined && `${open === undefined ? "Partitions" : "Nodes"} ${Number(start) + 1} to ${stop ?? "the last"}`,
  ];
  return h("nav.trail", { "aria-label": "Level" }, steps.filter(Boolean).map((step, place) => [place > 0 && " › ", step]));
}
