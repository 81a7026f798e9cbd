// Charts. Plotly is large, so only a view with a chart loads it.

import { h, put, whenSized } from "./dom.js";
import { resolved } from "./theme.js";
import { failure } from "./widgets.js";

let library;

function plotly() {
  return (library ??= new Promise((resolve, reject) => {
    const onerror = () => {
      library = undefined;
      reject(new Error("the chart library did not load; reload the page"));
    };
    document.head.append(h("script", { src: "assets/plotly.js", onload: () => resolve(window.Plotly), onerror }));
  }));
}

/** Plotly reads tags and entities in every label. */
export const plain = (text) => text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");

export function logAxis(text, values) {
  const wide = Math.max(...values) > 300 * Math.min(...values); // labels at 2 and 5 would then crowd
  return { type: "log", dtick: wide ? 1 : "D2", minorloglabels: "complete", title: { text } };
}

function layout(xaxis, yaxis) {
  const [ink, muted, line, surface] = ["ink", "muted", "line", "surface"].map((name) => resolved(`var(--${name})`));
  const axis = { gridcolor: line, linecolor: line, zeroline: false, ticklabelstandoff: 6, automargin: true };
  const family = getComputedStyle(document.body).fontFamily;
  return {
    xaxis: { ...axis, ...xaxis },
    yaxis: { ...axis, ...yaxis },
    font: { family, color: muted, size: 12 },
    hoverlabel: { bgcolor: surface, bordercolor: line, align: "left", font: { family, color: ink } },
    legend: { orientation: "h", x: 0, y: 1.02, yanchor: "bottom", maxheight: 0.6 },
    showlegend: true,
    hovermode: "closest",
    dragmode: matchMedia("(any-pointer: coarse)").matches ? false : "zoom", // a finger must still scroll the page
    margin: { l: 56, r: 16, t: 32, b: 40 },
    paper_bgcolor: surface,
    plot_bgcolor: surface,
  };
}

/** `traces` is a function, called again when the theme changes. `onPick` gets a clicked point's `customdata`. */
export function chart({ label, traces, xaxis, yaxis, onPick, legendRows = 2, signal }) {
  const element = h("div.chart", { role: "img", "aria-label": label, style: { "--legend-rows": legendRows } });
  const draw = async () => {
    const Plotly = await plotly();
    if (signal.aborted) return;
    const size = { width: element.clientWidth, height: element.clientHeight };
    await Plotly.react(element, traces(), { ...layout(xaxis, yaxis), ...size }, { displayModeBar: false });
    element.removeAllListeners("plotly_click");
    element.on("plotly_click", ({ points: [point] }) => point.customdata && onPick(point.customdata));
  };
  const redraw = () => draw().catch((error) => put(element, failure(error)));
  whenSized(element, signal, redraw);
  addEventListener("themechange", redraw, { signal });
  signal.addEventListener("abort", () => window.Plotly?.purge(element));
  return element;
}
