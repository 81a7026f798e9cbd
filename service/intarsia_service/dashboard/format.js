// Figures as people read them.

export const NONE = "–";

const threeFigures = new Intl.NumberFormat("en", { minimumSignificantDigits: 3, maximumSignificantDigits: 3 });
const moment = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "short" });
const timeOfDay = new Intl.DateTimeFormat(undefined, { timeStyle: "medium" });
const relative = new Intl.RelativeTimeFormat("en", { style: "short" });

export function time(microseconds) {
  if (microseconds == null) return NONE;
  const size = Math.abs(microseconds);
  const [scale, unit] = size >= 999500 ? [1e6, "s"] : size >= 999.5 ? [1e3, "ms"] : [1, "µs"];
  return `${size < 1 ? microseconds.toFixed(size ? 2 : 0) : threeFigures.format(microseconds / scale)}\u00a0${unit}`;
}

export const change = (microseconds) =>
  microseconds == null ? NONE : `${["−", "", "+"][Math.sign(microseconds) + 1]}${time(Math.abs(microseconds))}`;

export const speedup = (ratio) => (ratio == null ? NONE : `${ratio.toFixed(2)}×`);
export const error = (value) => (value == null ? "not checked" : value ? value.toExponential(1) : "0");
export const figure = (value) => threeFigures.format(value);
export const count = (value, noun) => `${value.toLocaleString("en")} ${noun}${value === 1 ? "" : "s"}`;
export const date = (text) => moment.format(new Date(text));
export const clock = (instant) => timeOfDay.format(instant);
export const words = (name) => name.replaceAll("_", " ");
export const sentence = (text) => `${text[0].toUpperCase()}${text.slice(1)}${/[.!?]$/.test(text) ? "" : "."}`;
export const modelName = (job) => job.graph_name || `Model ${job.graph_id.slice(0, 8)}`;
export const clipped = (text, most) => (text.length > most ? `${text.slice(0, most)}…` : text);
export const sum = (items, value) => items.reduce((total, item) => total + value(item), 0);

export function share(part, whole) {
  const percent = whole ? (100 * part) / whole : 0;
  if (percent > 0 && percent < 0.1) return "<0.1%";
  return `${percent.toFixed(percent > 0 && percent < 10 ? 1 : 0)}%`;
}

export function bytes(size) {
  const power = Math.min(4, Math.floor(Math.log2(size || 1) / 10));
  return power ? `${figure(size / 1024 ** power)}\u00a0${"KMGT"[power - 1]}iB` : `${size}\u00a0B`;
}

export function duration(seconds) {
  if (seconds < 100) return `${Math.round(seconds)}\u00a0s`;
  return seconds < 6000 ? `${Math.round(seconds / 60)}\u00a0min` : `${Math.round(seconds / 3600)}\u00a0h`;
}

export function ago(text) {
  const minutes = Math.floor((Date.now() - new Date(text)) / 60000);
  if (minutes < 1) return "just now";
  if (minutes < 60) return relative.format(-minutes, "minute");
  return minutes < 24 * 60 ? relative.format(-Math.floor(minutes / 60), "hour") : date(text);
}

export function order(axes) {
  if (!axes || axes.every((axis, place) => axis === place)) return "row-major";
  const channelsLast = axes.at(-1) === 1 && axes.slice(1, -1).every((axis, place) => axis === place + 2);
  return channelsLast && axes[0] === 0 ? "channels last" : `order ${axes.join(",")}`;
}

export function names(list, most = 3) {
  return list.length > most ? `${list.slice(0, most).join(", ")} and ${list.length - most} more` : list.join(", ");
}

/** The options that most often tell one job of a model from another. */
export function variant({ dims, threads, precision, mesh, backends, pins, state }) {
  const sizes = Object.entries(dims).map(([name, size]) => `${name}=${size}`);
  const only = backends.length > 0 && `only ${backends.join(", ")}`;
  const marks = [Object.keys(pins).length > 0 && "pinned", state?.length > 0 && "with state"];
  return [threads && count(threads, "thread"), precision, ...sizes, mesh && `mesh ${mesh}`, only, ...marks].filter(Boolean);
}

/** A partition's ops, as in "Conv + Relu". */
export function ops(list) {
  return list.length > 12 ? `${count(list.length, "node")}: ${names([...new Set(list)])}` : list.join(" + ");
}
