// What the job's two pages share: its name, its actions and its tabs.

import { go, href, reload } from "../address.js";
import { post, request, url } from "../api.js";
import { h } from "../dom.js";
import * as format from "../format.js";
import { attempt, badge, heading, when } from "../widgets.js";

export const hasEnded = (job) => !["queued", "running"].includes(job.state);

export function jobHeading(job, tab) {
  const outlet = h("div");
  const action = (selector, label, work, title) =>
    h(selector, { type: "button", title, onclick: (event) => attempt(event.target, outlet, work) }, label);
  const rerun = (fresh) => async () => go(`/jobs/${(await post("/jobs", { ...job.options, graph_id: job.graph_id, fresh })).id}`);
  const download = async () => {
    // Asked for first, so that a refusal shows here and is not saved as a file.
    const address = url(`/jobs/${job.id}/plan`);
    await (await request(address)).body.cancel();
    h("a", { href: address, download: "" }).click();
  };
  const succeeded = job.state === "succeeded";
  const setup = [
    job.device?.model ?? job.device_name,
    job.threads && format.count(job.threads, "thread"),
    job.precision,
    ...format.variant({ ...job.options, dims: { ...job.dims, ...job.options.dims } }),
  ];
  const link = (name, target) => h("a", { href: target, "aria-current": name === tab && "page" }, name);
  return [
    heading(
      format.modelName(job),
      [badge(job.state), " ", h("span.mono", job.id.slice(0, 8)), setup.filter(Boolean).map((text) => ` · ${text}`), " · ", when(job.created_at)],
      !hasEnded(job) && action("button", "Cancel", () => post(`/jobs/${job.id}/cancel`).then(reload)),
      hasEnded(job) && action("button", "Rerun", rerun(false), "The same options, reusing what was measured"),
      succeeded && action("button", "Measure afresh", rerun(true), "The same options, measuring everything again"),
      succeeded && action("button.primary", "Download plan", download),
    ),
    outlet,
    succeeded &&
      h(
        "nav.tabs",
        { "aria-label": "This job" },
        link("Summary", href(`/jobs/${job.id}`)),
        link("Graph", href(`/jobs/${job.id}/graph`)),
        link("Trend", href("/", { graph: job.graph_id })),
        link("Compare with…", href("/compare", { b: job.id })),
      ),
  ];
}
