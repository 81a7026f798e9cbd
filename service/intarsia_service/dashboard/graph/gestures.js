// Pans and zooms a drawing by mouse and by touch, without taking scrolling away from the page.

const CLICK_SLACK = 5; // pixels

function grip([a, b]) {
  return { x: (a.clientX + b.clientX) / 2, y: (a.clientY + b.clientY) / 2, span: Math.hypot(a.clientX - b.clientX, a.clientY - b.clientY) };
}

/** Gives a function that tells whether the latest press was a drag, and so no click. */
export function followGestures(surface, pan, zoom) {
  let [dragged, held] = [0, null];
  const zoomAbout = (factor, x, y) => {
    const { left, top } = surface.getBoundingClientRect();
    zoom(factor, x - left, y - top);
  };
  surface.addEventListener("pointerdown", (down) => {
    let last = down;
    dragged = 0;
    const drag = new AbortController();
    const follow = (event) => {
      if (event.pointerId !== down.pointerId) return;
      const [right, below] = [event.clientX - last.clientX, event.clientY - last.clientY];
      dragged += Math.hypot(right, below);
      if (!held) pan(right, event.pointerType === "touch" ? 0 : below); // a finger moved up or down scrolls the page
      last = event;
    };
    addEventListener("pointermove", follow, { signal: drag.signal });
    for (const end of ["pointerup", "pointercancel"]) addEventListener(end, () => drag.abort(), { signal: drag.signal });
  });
  const pinch = (event) => {
    const before = held;
    held = event.touches.length === 2 ? grip(event.touches) : null;
    if (held && event.cancelable) event.preventDefault();
    if (!held || !before) return;
    pan(held.x - before.x, held.y - before.y);
    zoomAbout(held.span / before.span, held.x, held.y);
  };
  for (const type of ["touchstart", "touchmove", "touchend", "touchcancel"]) surface.addEventListener(type, pinch, { passive: false });
  surface.addEventListener("wheel", (event) => {
    const zooming = event.ctrlKey || event.metaKey;
    if (!zooming && document.documentElement.scrollHeight > innerHeight + 1) return;
    event.preventDefault();
    if (zooming) zoomAbout(Math.exp(-event.deltaY / 300), event.clientX, event.clientY);
    else pan(-event.deltaX, -event.deltaY);
  });
  return () => dragged >= CLICK_SLACK;
}
