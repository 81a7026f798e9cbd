// A view's whole state is in the address, after the "#", so the dashboard also works under a proxy's prefix.

export function queryText(query) {
  const given = Object.entries(query).filter(([, value]) => value != null && value !== "");
  return given.length ? `?${new URLSearchParams(given)}` : "";
}

export const href = (path, query = {}) => `#${path}${queryText(query)}`;

export function currentAddress() {
  const [, path, query] = location.hash.match(/^#?([^?]*)\??(.*)$/s);
  return { path: path || "/", query: Object.fromEntries(new URLSearchParams(query)) };
}

export function reload() {
  dispatchEvent(new Event("hashchange"));
}

export function go(path, query) {
  if (location.hash === href(path, query)) reload();
  else location.hash = href(path, query);
}

/** Records what the view has already shown, without drawing it again. */
export function remember(changes) {
  const { path, query } = currentAddress();
  history.replaceState(null, "", href(path, { ...query, ...changes }));
}
