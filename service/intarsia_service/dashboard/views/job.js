// One job: its progress while it runs, and then its result.

import { href, reload } from "../address.js";
import { advice } from "../advice.js";
import { get } from "../api.js";
import { h, keepingFocus, put } from "../dom.js";
import * as format from "../format.js";
import { poll } from "../live.js";
import { atSize } from "../sizes.js";
import { card, empty, notice, tiles } from "../widgets.js";
import { hasEnded, jobHeading, otherOptions } from "./job-heading.js";
import { result } from "./job-result.js";

const STAGES = { prepare: "Prepare", measure: "Measure", search: "Search", race: "Race" };

export async function jobView({ id, query, signal }) {
  const found = await get(`/jobs/${id}`, {}, signal);
  if (found.state !== "succeeded") return [jobHeading(found, "Summary", signal), hasEnded(found) ? ending(found) : live(found, signal)];
  const job = atSize(found, query.size);
  const plan = await get(`/jobs/${id}/graph`, { size: job.size }, signal).catch((error) => {
    if (error.status !== 404) throw error;
  });
  return [jobHeading(job, "Summary", signal), result(job, plan)];
}

function ending(job) {
  if (job.state === "cancelled") return empty("This job was cancelled", "Its measurements are kept, so a rerun that reuses the costs carries on from them.");
  const next = job.bad_input
    ? h("a", { href: otherOptions(job) }, "Tune this model with other options")
    : ["The fault was not in the model. Look at ", h("a", { href: href("/fleet") }, "the fleet"), ", then rerun the job."];
  return notice("bad", h("strong", "This job failed"), h("p.preserved", advice(job.error)), h("p", next));
}

function live(first, signal) {
  const body = h("div");
  const status = h("p", { role: "status" });
  const draw = (job) => {
    const { stage, message, done, total, best_us: best } = job.progress ?? {};
    const waiting = job.state === "queued";
    const text = format.sentence(waiting || stage === "waiting" ? "waiting for a worker" : (message ?? "starting"));
    if (status.textContent !== text) put(status, text);
    const stages = Object.entries(STAGES).map(([name, label]) => h("li", { "aria-current": name === stage && "step" }, label));
    put(
      body,
      stage === "waiting" && notice("warn", format.sentence(message), " ", h("a", { href: href("/fleet") }, "See the fleet")),
      tiles(
        ["Best latency so far", format.time(best), best == null ? "Nothing whole is timed yet" : "Before the final race"],
        ["Costs settled", total ? `${done} of ${total}` : format.NONE, "Measured or reused"],
        [waiting ? "Waiting for" : "Running for", format.duration(Math.max(0, Date.now() - new Date(job.started_at ?? job.created_at)) / 1000),
          job.options.budget == null ? "No budget" : `Budget: ${format.duration(job.options.budget)} of measuring`],
      ),
      card("Progress", null, h("ol.stages", stages), h("progress", { "aria-label": "Costs settled", max: total, value: total ? done : null }), status),
    );
  };
  draw(first);
  poll(signal, async (turn) => {
    const job = await get(`/jobs/${first.id}`, {}, turn);
    if (job.state === first.state) keepingFocus(() => draw(job));
    else reload();
  });
  return body;
}
