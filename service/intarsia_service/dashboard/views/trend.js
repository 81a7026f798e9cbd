// A model's latency over time: a line for each way in which it was tuned.

import { go, href } from "../address.js";
import { chart, plain } from "../charts.js";
import { h } from "../dom.js";
import * as format from "../format.js";
import { resolved } from "../theme.js";
import { card, firstFew, notice } from "../widgets.js";

const LEAST_MARGIN_MS = 300_000; // or a lone job would get an axis of milliseconds

const describe = ({ what, before, after }) => `${what} ${before ?? "absent"} → ${after ?? "absent"}`;

export function trendCard(points, signal) {
  const [scale, unit] = points.some((point) => point.latency_us >= 1000) ? [1000, "ms"] : [1, "µs"];
  const plotted = (some) => ({
    // Plotly ignores time zones, so it is given local time.
    x: some.map((point) => new Date(point.finished_at)),
    y: some.map((point) => point.latency_us / scale),
    customdata: some.map((point) => point.job_id),
    hoverinfo: "text",
    hovertext: some.map((point) =>
      [format.time(point.latency_us), format.date(point.finished_at), ...point.changes.map(describe)].map(plain).join("<br>"),
    ),
  });
  const [first, last] = [points[0], points.at(-1)].map((point) => Date.parse(point.finished_at));
  const margin = Math.max((last - first) / 25, LEAST_MARGIN_MS);
  const series = [...Map.groupBy(points, (point) => point.series)];
  const regressions = points.filter((point) => point.regression);
  const rings = (name, some, colour) => ({
    ...plotted(some),
    name,
    mode: "markers",
    marker: { symbol: name === "Regression" ? "diamond-open" : "circle-open", size: 16, color: resolved(colour), line: { width: 2 } },
  });
  const traces = () => [
    ...series.map(([name, some], place) => ({
      ...plotted(some),
      name: plain(format.clipped(name, 90)),
      mode: "lines+markers",
      line: { color: resolved(`var(--series-${(place % 7) + 1})`), width: 2 },
      marker: { size: 8 },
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
      `${slower} slower after ${point.changes.map(describe).join(", ")}. `,
      h("a", { href: href("/compare", { a: before.job_id, b: point.job_id }) }, "See what moved"),
    );
  };
  return card(
    "Latency over time",
    "Click a point to open its job.",
    chart({
      label: `The latency of ${format.count(points.length, "job")}, with ${format.count(regressions.length, "regression")}`,
      traces,
      xaxis: { type: "date", range: [new Date(first - margin), new Date(last + margin)] },
      yaxis: { title: { text: `Latency (${unit})` }, rangemode: "tozero" },
      onPick: (id) => go(`/jobs/${id}`),
      signal,
    }),
    firstFew(regressions.toReversed(), 3, (some) => some.map(warning)),
  );
}
