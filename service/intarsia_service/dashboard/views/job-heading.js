// What the job's two pages share: its name, its actions, its tabs and the choice of a size.

import { currentAddress, go, href, reload } from "../address.js";
import { download, jobStarter, post, url } from "../api.js";
import { h } from "../dom.js";
import * as format from "../format.js";
import { jobSizeChooser, sizeLabel } from "../sizes.js";
import { actionButton, badge, heading, when } from "../widgets.js";

export const hasEnded = (job) => !["queued", "running"].includes(job.state);
export const otherOptions = (job) => href("/new", { graph: job.graph_id, job: job.id });

export function jobHeading(job, tab, signal) {
  const [outlet, start] = [h("div"), jobStarter(signal)];
  const action = (label, work, title) => actionButton("button", label, outlet, work, title);
  const rerun = (label, fresh) =>
    action(
      label,
      async () => go(`/jobs/${(await start({ ...job.options, graph_id: job.graph_id, fresh })).id}`),
      `The same options, ${fresh ? "measuring everything again" : "reusing what was measured"}`,
    );
  const { fresh, dims, threads, precision } = job.options;
  const succeeded = job.state === "succeeded";
  const sampled = Object.keys(job.band ?? {}).length ? {} : job.dims; // a band's are only where it was timed
  const setup = [
    job.device?.model ?? job.device_name,
    ...format.variant({ ...job.options, dims: { ...sampled, ...dims }, threads: job.threads ?? threads, precision: job.precision ?? precision }),
    fresh && "measured afresh",
  ];
  return [
    heading(
      format.modelName(job),
      [badge(job.state), " ", h("span.mono", job.id.slice(0, 8)), setup.filter(Boolean).map((text) => ` · ${text}`), " · ", when(job.created_at)],
      !hasEnded(job) && action("Cancel", () => post(`/jobs/${job.id}/cancel`, null, signal).then(reload)),
      hasEnded(job) && rerun("Rerun", fresh),
      hasEnded(job) && (fresh ? rerun("Reuse the costs", false) : succeeded && rerun("Measure afresh", true)),
      hasEnded(job) && h("a.button", { href: otherOptions(job) }, "Other options"),
      succeeded && actionButton("button.primary", "Download plan", outlet, () => download(url(`/jobs/${job.id}/plan`))),
    ),
    outlet,
    succeeded && tabs(job, tab),
  ];
}

function tabs(job, tab) {
  const size = job.size || null;
  const link = (name, target) => h("a", { href: target, "aria-current": name === tab && "page" }, name);
  const choose = (place) => {
    const { path, query } = currentAddress();
    go(path, { size: place, colour: query.colour, q: query.q }); // each size has partitions of its own
  };
  return h(
    "div.tabs",
    h(
      "nav",
      { "aria-label": "This job" },
      link("Summary", href(`/jobs/${job.id}`, { size })),
      link("Graph", href(`/jobs/${job.id}/graph`, { size })),
      link("Trend", href("/", { graph: job.graph_id, size: job.sizes.length ? sizeLabel(job) : null })),
      link("Compare with…", href("/compare", { b: job.id, b_size: size })),
    ),
    jobSizeChooser("size", "Size", job, choose),
  );
}
