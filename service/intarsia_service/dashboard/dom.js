// Builds elements. Strings become text nodes and are never parsed, so a name from a model cannot become markup.

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name === "style") Object.entries(value).forEach(([key, each]) => element.style.setProperty(key, each));
    else if (value !== false && value != null) element.setAttribute(name, value === true ? "" : value);
  }
  return put(element, children);
}

/** Replaces an element's children. Arrays are flattened; `false`, `null` and `undefined` are left out. */
export function put(element, ...children) {
  const fragment = new DocumentFragment();
  for (const child of children.flat(Infinity)) if (child !== false && child != null) fragment.append(child);
  element.replaceChildren(fragment);
  return element;
}

/** `h("td.number", {title: "…"}, child)`. The attributes may be left out. */
export function h(selector, ...rest) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  if (classes.length) element.classList.add(...classes);
  return fill(element, rest[0]?.constructor === Object ? rest.shift() : {}, rest);
}

export function svg(tag, attributes, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

const identity = (element) => element.id || [element.tagName, element.getAttribute("href"), element.ariaLabel ?? element.textContent].join();

/** Redraws without losing the keyboard's place. If nothing like the focused element is left, `fallback` gets it. */
export function keepingFocus(redraw, fallback) {
  const [focused, main] = [document.activeElement, document.querySelector("main")];
  redraw();
  if (focused === document.activeElement) return;
  const wanted = identity(focused);
  const same = [...main.querySelectorAll(focused.localName)].find((each) => identity(each) === wanted);
  (same ?? fallback ?? main.querySelector("[data-landing]") ?? main).focus({ preventScroll: true });
}

/** Calls back once the element is on the page, and whenever its size changes. */
export function whenSized(element, signal, callback) {
  const observer = new ResizeObserver(() => element.clientWidth && requestAnimationFrame(callback));
  observer.observe(element);
  signal.addEventListener("abort", () => observer.disconnect());
}
