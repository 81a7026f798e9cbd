// A job may hold several sizes or bands, each with a plan and timings of its own. A view shows one at a time.

import { chooser } from "./widgets.js";

/** Of a job, of an entry of its `sizes`, or of a point of a trend. */
export function sizeLabel({ dims, band }) {
  const listed = (entries, text) => entries.sort(([a], [b]) => a.localeCompare(b)).map(([name, value]) => `${name}=${text(value)}`).join(", ");
  const [timed, ends] = [listed(Object.entries(dims), String), listed(Object.entries(band ?? {}), (pair) => [...new Set(pair)].join(".."))];
  return ends && ends !== timed ? `${ends}, timed at ${timed}` : timed;
}

export const sizeLabels = (job) => (job.sizes.length ? job.sizes : [job]).map(sizeLabel);

/** Over the best baseline, for a job or for one of its sizes. */
export function speedupOf({ baselines, latency_us }) {
  const times = Object.values(baselines).filter((time) => time != null);
  return times.length && latency_us ? Math.min(...times) / latency_us : null;
}

/** The job with the figures of one size, which is given by its place, and is the first by default. */
export function atSize(job, place) {
  const size = Number(place) in job.sizes ? Number(place) : 0;
  const figures = size ? job.sizes[size] : { band: job.sizes[0]?.band, max_error: (job.sizes[0] ?? job).max_error };
  return { ...job, ...figures, size, speedup: speedupOf({ ...job, ...figures }) };
}

/** `job` is from `atSize`. A job with one exact size has nothing to choose. */
export function jobSizeChooser(name, label, job, onChoose) {
  const choices = job.sizes.map((each, place) => [String(place), sizeLabel(each)]);
  return choices.length > 0 && chooser(name, label, String(job.size), choices, onChoose);
}
