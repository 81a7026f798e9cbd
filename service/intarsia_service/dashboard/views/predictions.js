// How well one device's cost model predicts the costs that were measured there.

import { go, href } from "../address.js";
import { get } from "../api.js";
import { chart, logAxis, plain } from "../charts.js";
import { h } from "../dom.js";
import * as format from "../format.js";
import { backendColour, resolved } from "../theme.js";
import { backend, card, chooser, empty, heading, table, twoLines } from "../widgets.js";
import { deviceChoices } from "./costs.js";

const setting = (model) => `${format.count(model.threads, "thread")}, ${model.precision}, ${model.source}`;

export async function predictionsView({ query, signal }) {
  const devices = deviceChoices((await get("/costs/targets", {}, signal)).items);
  const device = query.device ?? devices[0]?.[0];
  const models = device ? (await get("/costs/predictions", { device }, signal)).items : [];
  const columns = [
    ["Backend", (model) => twoLines(backend(model.backend), model.backend_version), "wrap"],
    ["Setting", setting],
    ["Costs", (model) => model.points.length.toLocaleString("en"), "number"],
    ["Median error", (model) => format.share(model.median_error, 1), "number"],
  ];
  return [
    heading("Predicted and measured", ["How far estimates can be trusted on a device. ", h("a", { href: href("/costs") }, "Show all costs")]),
    h("div.toolbar", device && chooser("device", "Device", device, devices, (chosen) => go("/costs/predictions", { device: chosen }))),
    models.length
      ? card("Each cost beside its prediction", "Each was predicted by a model that had not seen it. Points above the line were predicted too slow.", scatter(models, signal), table(columns, models))
      : empty("Too few costs to predict from", "Tune more models on this device.", h("a.button.primary", { href: href("/new") }, "Tune a model")),
  ];
}

function scatter(models, signal) {
  const points = models.flatMap((model) => model.points);
  const times = points.flatMap((point) => [point.cost_us, point.predicted_us]).filter(Boolean).sort((a, b) => a - b);
  const ends = [times[0], times.at(-1)];
  const traces = () => [
    ...models.map((model) => ({
      name: plain(`${model.backend}, ${setting(model)}`),
      mode: "markers",
      x: model.points.map((point) => point.cost_us),
      y: model.points.map((point) => point.predicted_us),
      customdata: model.points.map((point) => point.key),
      hoverinfo: "text",
      hovertext: model.points.map((point) => `${plain(format.ops(point.ops.split("+")))}<br>${format.time(point.cost_us)}, predicted ${format.time(point.predicted_us)}`),
      marker: { color: resolved(backendColour(model.backend)), size: 7, opacity: 0.65 },
    })),
    { name: "Exact", mode: "lines", x: ends, y: ends, hoverinfo: "skip", line: { color: resolved("var(--muted)"), width: 1.5, dash: "dash" } },
  ];
  return chart({
    label: `${format.count(points.length, "cost")} beside their predictions; the table below has the errors`,
    traces,
    xaxis: logAxis("Measured (µs)", ends),
    yaxis: logAxis("Predicted (µs)", ends),
    legendRows: models.length + 1,
    onPick: (key) => go("/costs", { key }),
    signal,
  });
}
