// Reasons not to take a job's timings at face value. Every view that shows those timings shows these too.

import { advice } from "./advice.js";
import * as format from "./format.js";
import { sizeLabel } from "./sizes.js";
import { notice } from "./widgets.js";

/** The allowances are for the timer around each step, and for the overhead of a call. */
export function stepsDisagree({ predicted_us: steps, latency_us: whole }) {
  return whole != null && (steps > 1.5 * whole + 5 || whole > 2 * steps + 100);
}

/** A note that holds for only one of a job's sizes or bands starts with it, as in "With batch=4: ". */
function isOfThisSize(note, job) {
  const [named, own] = [note.match(/^With (.+?=.+?): /)?.[1].split(", ") ?? [], sizeLabel(job).split(/, (?:timed at )?/)];
  return named.every((pair) => own.includes(pair));
}

export function doubts(job, subject) {
  const reasons = [
    job.budget_exhausted && "The budget ran out, so this is the best plan so far. A rerun that reuses the costs carries on from here.",
    ...job.notes.filter((note) => /disturb/.test(note) && isOfThisSize(note, job)).map(advice),
    stepsDisagree(job) &&
      `The steps add up to ${format.time(job.predicted_us)}, but the whole plan ran in ${format.time(job.latency_us)}, so the partitions’ costs are unreliable.`,
  ].filter(Boolean);
  return reasons.length > 0 && notice("warn", subject, reasons.join(" "));
}
