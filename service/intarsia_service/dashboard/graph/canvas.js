// Paints a drawing, and lets the mouse, fingers and the keyboard move about it.

import { h, svg, whenSized } from "../dom.js";
import * as format from "../format.js";
import { backendColour } from "../theme.js";
import { followGestures } from "./gestures.js";

const MARGIN = 28;
const ZOOM_STEP = 1.25;
const READABLE = 0.9; // the scale at which a graph opens if it is too large to fit
const PADDING = 12;
const ruler = document.createElement("canvas").getContext("2d");

/** SVG does not shorten text by itself. */
function text(content, x, y, room, kind) {
  ruler.font = `${kind.includes("title") ? "600 13px" : "11px"} ${getComputedStyle(document.body).fontFamily}`;
  let letters = [...content.slice(0, 80)];
  let shown = letters.join("");
  while (letters.length && ruler.measureText(shown).width > room) {
    letters = letters.slice(0, -1);
    shown = `${letters.join("").trimEnd()}…`;
  }
  return svg("text", { x, y, class: kind }, shown);
}

function paintBox(box, slowest) {
  const { width, height } = box;
  const room = width - 2 * PADDING;
  const cost = box.cost_us == null ? "" : `${box.modelled ? "≈" : ""}${format.time(box.cost_us)}`;
  const label = [box.title, box.detail, box.backend, cost, box.modelled && "modelled"].filter(Boolean).join(", ");
  const lines = box.backend
    ? [
        text(box.title, PADDING, 21, room - (cost && 8 * cost.length), "title"),
        cost && text(cost, width - PADDING, 21, room, "title end"),
        text(box.detail, PADDING, 38, room - 6.2 * Math.min(box.backend.length, 12) - 6, "detail"),
        text(box.backend, width - PADDING, 38, 74, "detail end"),
      ]
    : [text(box.title, width / 2, 17, room, "title middle"), text(box.detail || (box.modelled ? `${cost}, modelled` : cost), width / 2, 31, room, "detail middle")];
  const style = { "--heat": `${Math.round(100 * Math.sqrt((box.cost_us ?? 0) / slowest))}%` };
  if (box.backend) style["--backend"] = backendColour(box.backend);
  return svg(
    "g",
    { class: `box ${box.kind}`, transform: `translate(${box.x - width / 2} ${box.y - height / 2})`, "aria-label": label, style },
    svg("title", {}, label),
    box.kind === "group" && svg("rect", { x: 4, y: 4, width, height, rx: 8 }),
    svg("rect", { width, height, rx: box.backend ? 8 : height / 2 }),
    lines,
  );
}

function paintArrow({ points: [start, ...curves], tensors }) {
  return svg("path", { class: "arrow", d: `M${start}C${curves.join(" ")}`, "marker-end": "url(#head)" }, svg("title", {}, format.names(tensors)));
}

export function canvas(drawing, onPick, signal) {
  const slowest = Math.max(...drawing.boxes.map((box) => box.cost_us ?? 0)) || 1;
  const painted = new Map(drawing.boxes.map((box) => [box, paintBox(box, slowest)]));
  const head = svg("marker", { id: "head", viewBox: "0 0 8 8", refX: 8, refY: 4, markerWidth: 6, markerHeight: 6, orient: "auto" }, svg("path", { d: "M0 0L8 4L0 8z" }));
  const scene = svg("g", {}, drawing.arrows.map(paintArrow), [...painted.values()]);
  const surface = svg("svg", { tabindex: 0, "data-landing": true, role: "group", "aria-label": "The graph. Arrow keys move from box to box, and Enter opens one." }, head, scene);
  const stops = drawing.boxes.filter((box) => box.backend);
  const view = { x: 0, y: 0, scale: 1 };
  let [current, placed] = [null, false];

  const move = (changes) => {
    Object.assign(view, changes);
    scene.setAttribute("transform", `translate(${view.x} ${view.y}) scale(${view.scale})`);
  };
  const pan = (right, down) => move({ x: view.x + right, y: view.y + down });
  const fitting = () => Math.min(1, (surface.clientWidth - 2 * MARGIN) / drawing.width, (surface.clientHeight - 2 * MARGIN) / drawing.height);
  const centre = (x, y, scale) => move({ scale, x: surface.clientWidth / 2 - x * scale, y: surface.clientHeight / 2 - y * scale });
  const fit = () => centre(drawing.width / 2, drawing.height / 2, fitting());
  const zoom = (factor, x = surface.clientWidth / 2, y = surface.clientHeight / 2) => {
    const scale = Math.min(3, Math.max(fitting() / 2, view.scale * factor));
    move({ scale, x: x - ((x - view.x) * scale) / view.scale, y: y - ((y - view.y) * scale) / view.scale });
  };
  const reveal = (box) => {
    const [x, y] = [view.x + box.x * view.scale, view.y + box.y * view.scale];
    const inSight = Math.abs(2 * x - surface.clientWidth) < surface.clientWidth - box.width && Math.abs(2 * y - surface.clientHeight) < surface.clientHeight - 2 * box.height;
    if (placed && !inSight) centre(box.x, box.y, Math.max(view.scale, 0.8));
  };
  const step = (by) => {
    current = stops[Math.max(0, Math.min(stops.length - 1, current ? stops.indexOf(current) + by : 0))];
    painted.get(current)?.focus({ preventScroll: true });
    if (current) reveal(current);
  };

  const showTop = () => {
    const top = drawing.boxes.filter((box) => box.y * READABLE < surface.clientHeight);
    const [left, right] = [Math.min(...top.map((box) => box.x - box.width / 2)), Math.max(...top.map((box) => box.x + box.width / 2))];
    const middle = (right - left) * READABLE < surface.clientWidth ? (left + right) / 2 : stops[0].x;
    move({ scale: READABLE, x: surface.clientWidth / 2 - READABLE * middle, y: MARGIN });
  };

  whenSized(surface, signal, () => {
    if (placed) return;
    placed = true;
    if (fitting() > 0.7) fit();
    else showTop();
    if (current) reveal(current);
  });
  const wasDrag = followGestures(surface, pan, zoom);
  for (const [box, element] of painted) {
    if (box.start == null) continue;
    element.setAttribute("role", "button");
    element.setAttribute("tabindex", -1);
    element.addEventListener("click", () => wasDrag() || onPick(box));
  }
  surface.addEventListener("keydown", (event) => {
    const arrow = (right, down) => () => (event.shiftKey ? pan(-80 * right, -80 * down) : step(right + down));
    const open = () => current && onPick(current);
    const action = {
      ArrowUp: arrow(0, -1), ArrowDown: arrow(0, 1), ArrowLeft: arrow(-1, 0), ArrowRight: arrow(1, 0),
      Home: () => step(-Infinity), End: () => step(Infinity), Enter: open, " ": open,
      "+": () => zoom(ZOOM_STEP), "=": () => zoom(ZOOM_STEP), "-": () => zoom(1 / ZOOM_STEP), 0: fit,
    }[event.key];
    if (!action || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    action();
  });

  const control = (label, symbol, onclick) => h("button", { type: "button", "aria-label": label, title: label, onclick }, symbol);
  const controls = h("div.zoom", control("Zoom in", "+", () => zoom(ZOOM_STEP)), control("Zoom out", "−", () => zoom(1 / ZOOM_STEP)), control("Fit the whole graph", "Fit", fit));
  const holds = (box, place) => box.start <= place && place < box.stop;
  return {
    element: h("div.canvas", surface, controls),
    /** Marks the box that holds this partition or node, and brings it into sight. */
    select(place) {
      current = stops.find((box) => holds(box, place)) ?? null;
      for (const box of stops) painted.get(box).classList.toggle("selected", box === current);
      if (current) reveal(current);
    },
    /** Fades every box that holds none of these places. `null` fades none. */
    highlight(places) {
      for (const box of stops) painted.get(box).classList.toggle("faded", places !== null && !places.some((place) => holds(box, place)));
    },
  };
}
