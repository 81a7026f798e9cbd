// Keeps a view's figures fresh, and says so when it cannot.

import { reload } from "./address.js";
import { advice } from "./advice.js";
import { put } from "./dom.js";
import * as format from "./format.js";
import { notice } from "./widgets.js";

const INTERVAL_MS = 1000;
const PATIENCE_MS = 10_000; // a service that hangs is as good as gone

const outlet = document.getElementById("stale");

/** A warning is announced each time that it is put up, so the same one is left alone. */
function warn(text) {
  if (outlet.textContent !== text) put(outlet, text ? notice("bad", text) : null);
}

/** Calls `refresh(signal)` every second, while the view is open and in sight. */
export function poll(signal, refresh) {
  let freshAt = new Date();
  const turn = async () => {
    try {
      await refresh(AbortSignal.any([signal, AbortSignal.timeout(PATIENCE_MS)]));
      freshAt = new Date();
      warn("");
    } catch (error) {
      if (signal.aborted) return;
      if (error.status === 401) return reload(); // which asks for a token
      warn(`These figures are from ${format.clock(freshAt)}, and may be out of date. ${advice(error.message)} This page keeps trying.`);
    }
  };
  const next = () => setTimeout(() => signal.aborted || (document.hidden ? next() : turn().then(next)), INTERVAL_MS);
  signal.addEventListener("abort", () => warn(""));
  next();
}
