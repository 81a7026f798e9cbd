// A model's latency over time: a line for each size and each way in which it was tuned.

import { href } from "../address.js";
import { get } from "../api.js";
import { chart, logAxis, plain } from "../charts.js";
import { h, keepingFocus, put } from "../dom.js";
import * as format from "../format.js";
import { sizeLabel } from "../sizes.js";
import { resolved } from "../theme.js";
import { amend, card, chooser, firstFew, notice } from "../widgets.js";

const LEAST_MARGIN_MS = 300_000; // or a lone job would get an axis of milliseconds
const NAMED_COLOURS = 7;
const SYMBOLS = ["circle", "square", "triangle-up", "cross", "star"];
const WIDEST_LINEAR = 4; // the slowest latency over the quickest; beyond it, the axis is logarithmic

const describe = ({ what, before, after }) => `${what} ${before ?? "absent"} → ${after ?? "absent"}`;

/** The chart is drawn anew only when `refresh` finds that its points have changed. */
export function liveTrend({ graph, device, size }, signal) {
  const element = h("div");
  let [drawn, drawing] = [null, new AbortController()];
  const refresh = async (turn) => {
    const { items } = await get(`/graphs/${encodeURIComponent(graph)}/latencies`, { device: device?.trim() }, turn);
    if (drawn === JSON.stringify(items)) return;
    drawing.abort();
    [drawn, drawing] = [JSON.stringify(items), new AbortController()];
    keepingFocus(() => put(element, items.length > 0 && trendCard(items, size, AbortSignal.any([signal, drawing.signal]))));
  };
  return { element, refresh };
}

/** Each line is named by what tells it from the others. What all share is said once. */
function seriesNames(series) {
  const phrases = series.map(([name]) => name.split(", "));
  const shared = phrases.length > 1 ? phrases[0].filter((phrase) => phrases.every((each) => each.includes(phrase))) : [];
  return { shared, names: phrases.map((each) => each.filter((phrase) => !shared.includes(phrase)).join(", ") || "no other option") };
}

function trendCard(everyPoint, size, signal) {
  const sizes = [...new Set(everyPoint.map(sizeLabel))].filter(Boolean).sort((a, b) => a.localeCompare(b, "en", { numeric: true }));
  const chosen = sizes.includes(size) ? size : "";
  const points = everyPoint.filter((point) => !chosen || sizeLabel(point) === chosen);
  const latencies = points.map((point) => point.latency_us);
  const ratio = Math.max(...latencies) / Math.min(...latencies);
  const [scale, unit] = points.some((point) => point.latency_us >= 1000) ? [1000, "ms"] : [1, "µs"];
  const plotted = (some) => ({
    // Plotly ignores time zones, so it is given local time.
    x: some.map((point) => new Date(point.finished_at)),
    y: some.map((point) => point.latency_us / scale),
    customdata: some.map((point) => href(`/jobs/${point.job_id}`, { size: point.size || null })),
    hoverinfo: "text",
    hovertext: some.map((point) =>
      [format.time(point.latency_us), sizeLabel(point), format.date(point.finished_at), ...point.changes.map(describe)].filter(Boolean).map(plain).join("<br>"),
    ),
  });
  const [first, last] = [points[0], points.at(-1)].map((point) => Date.parse(point.finished_at));
  const margin = Math.max((last - first) / 25, LEAST_MARGIN_MS);
  const series = [...Map.groupBy(points, (point) => point.series)];
  const { shared, names } = seriesNames(series);
  const colour = (place) => (series.length > NAMED_COLOURS ? `hsl(${(360 * place) / series.length} 60% 48%)` : `var(--series-${place + 1})`);
  const regressions = points.filter((point) => point.regression);
  const rings = (name, some, tone) => ({
    ...plotted(some),
    name,
    mode: "markers",
    marker: { symbol: name === "Regression" ? "diamond-open" : "circle-open", size: 16, color: resolved(tone), line: { width: 2 } },
  });
  const traces = () => [
    ...series.map(([, some], place) => ({
      ...plotted(some),
      name: plain(format.clipped(names[place], 90)),
      mode: "lines+markers",
      line: { color: resolved(colour(place)), width: 2 },
      marker: { size: 8, symbol: SYMBOLS[place % SYMBOLS.length] },
    })),
    rings("Driver or backend changed", points.filter((point) => point.changes.length && !point.regression), "var(--muted)"),
    rings("Regression", regressions, "var(--bad)"),
  ];
  const warning = (point) => {
    const before = points.slice(0, points.indexOf(point)).findLast((each) => each.series === point.series);
    const slower = format.share(point.latency_us - before.latency_us, before.latency_us);
    return notice(
      "warn",
      h("strong", `Regression on ${format.date(point.finished_at)}: `),
      `${slower} slower${sizeLabel(point) ? ` at ${sizeLabel(point)}` : ""} after ${point.changes.map(describe).join(", ")}. `,
      h("a", { href: href("/compare", { a: before.job_id, b: point.job_id, a_size: before.size, b_size: point.size }) }, "See what moved"),
    );
  };
  return card(
    "Latency over time",
    [shared.length > 0 && `All lines: ${shared.join(", ")}. `, "Choose a point to open its job."],
    sizes.length > 1 && chooser("size", "Size", chosen, [["", "Every size"], ...sizes.map((each) => [each, each])], (label) => amend({ size: label })),
    chart({
      label: `The latency of ${format.count(new Set(points.map((point) => point.job_id)).size, "job")}, with ${format.count(regressions.length, "regression")}`,
      traces,
      xaxis: { type: "date", range: [new Date(first - margin), new Date(last + margin)] },
      yaxis: ratio > WIDEST_LINEAR ? logAxis(`Latency (${unit}, log scale)`, latencies) : { title: { text: `Latency (${unit})` }, rangemode: "tozero" },
      legendRows: series.length,
      onPick: (address) => (location.hash = address),
      signal,
    }),
    firstFew(regressions.toReversed(), 3, (some) => some.map(warning)),
  );
}
