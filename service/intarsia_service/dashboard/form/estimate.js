// What a model would take once tuned, as far as the stored costs can tell.

import { advice } from "../advice.js";
import { h } from "../dom.js";
import * as format from "../format.js";
import { sizeLabel } from "../sizes.js";
import { card, table, twoLines } from "../widgets.js";

export function estimateCard(estimate) {
  const known = (cell) => (size) => size.latency_us != null && cell(size);
  const columns = [
    ["Size", (size) => twoLines(sizeLabel(size) || "The model", size.reason && `No estimate. ${advice(size.reason)}`), "wrap"],
    ["Latency", known((size) => twoLines(format.time(size.latency_us), size.source)), "number"],
    ["Likely range", known((size) => `${format.time(size.low_us)} to ${format.time(size.high_us)}`), "number"],
    ["From exact costs", known((size) => format.share(size.exact_share, 1)), "number"],
  ];
  const target = estimate.device && ` This is for ${estimate.device.model}, with ${format.count(estimate.threads, "thread")}.`;
  return h("div", { role: "status" }, card("Estimate", ["Nothing was run.", target], table(columns, estimate.sizes.length ? estimate.sizes : [estimate])));
}
