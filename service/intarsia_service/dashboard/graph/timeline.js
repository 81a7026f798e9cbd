// A plan as a strip: each partition in the order in which it runs, as wide as its cost.

import { h } from "../dom.js";
import * as format from "../format.js";
import { backendColour } from "../theme.js";

export function opsOfNodes(plan) {
  const ops = new Map(plan.nodes.map((node) => [node.name, node.op]));
  return (names) => format.ops(names.map((name) => ops.get(name)));
}

/** It is a shortcut for the mouse: the tables and the drawing reach the same partitions by keyboard. */
export function timeline(plan, onPick) {
  const opsOf = opsOfNodes(plan);
  const total = format.sum(plan.partitions, (each) => each.cost_us) || 1;
  const pieces = plan.partitions.map((partition, place) =>
    h("i", {
      title: `${opsOf(partition.nodes)}: ${format.time(partition.cost_us)} in ${partition.backend}`,
      style: { width: `${(100 * partition.cost_us) / total}%`, "--colour": backendColour(partition.backend) },
      onclick: () => onPick(place),
    }),
  );
  return h("div.timeline", { "aria-hidden": "true" }, pieces);
}
