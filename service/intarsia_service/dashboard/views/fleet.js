// Workers, their devices, what waits for them, and what went wrong lately.

import { href } from "../address.js";
import { advice } from "../advice.js";
import { get } from "../api.js";
import { h, keepingFocus, put } from "../dom.js";
import * as format from "../format.js";
import { poll } from "../live.js";
import { backend, badge, card, empty, heading, jobLink, table, tiles, twoLines, when } from "../widgets.js";

export async function fleetView({ signal }) {
  const body = h("div");
  let drawn;
  const refresh = async (turn) => {
    const lists = [["/workers"], ["/queues"], ["/jobs", { state: "failed", limit: 10 }]];
    const [workers, queues, failed] = await Promise.all(lists.map(async ([path, query]) => (await get(path, query, turn)).items));
    const fresh = h("div", overview(workers, queues), workersCard(workers), queuesCard(queues), failuresCard(failed));
    if (drawn !== fresh.textContent) keepingFocus(() => put(body, fresh));
    drawn = fresh.textContent;
  };
  await refresh(signal);
  poll(signal, refresh);
  return [heading("Fleet", "The workers that take this service’s jobs."), body];
}

function overview(workers, queues) {
  const tally = (test) => workers.filter(test).length;
  const models = new Set(workers.map((worker) => worker.device.model));
  const longest = Math.max(...queues.map((queue) => queue.oldest_wait_seconds ?? -1), -1);
  return tiles(
    ["Workers", workers.length, `${tally((worker) => worker.job_id)} busy, ${tally((worker) => worker.fault)} out of service`],
    ["Kinds of device", models.size, format.names([...models], 1)],
    ["Unfinished jobs", format.sum(queues, (queue) => queue.jobs), `${format.count(format.sum(queues, (queue) => queue.running), "task")} running`],
    ["Queue depth", format.sum(queues, (queue) => queue.queued), longest < 0 ? "No task is waiting" : `The longest wait is ${format.duration(longest)}`],
  );
}

function workersCard(workers) {
  if (!workers.length) {
    return empty("No worker is live", ["Jobs will wait. Start one with ", h("code", "intarsia worker"), ", using this service’s database and broker."]);
  }
  const device = ({ device: { model, isa, kind, cores, details } }) =>
    twoLines(model, [isa, kind === "cpu" && format.count(cores, "core"), ...Object.entries(details).map((pair) => pair.join(" "))].filter(Boolean).join(" · "));
  const backends = (worker) =>
    h("div.ticks", worker.backends.filter((each) => !each.unavailable).map((each) => h("span", { title: each.version }, backend(each.name))));
  const missing = (worker) => worker.backends.filter((each) => each.unavailable && !each.unavailable.startsWith("runs only on"));
  const state = (worker) =>
    worker.fault ? twoLines(badge("failed", "out of service"), worker.fault) : twoLines(badge(worker.job_id ? "busy" : "idle"), worker.job_id && jobLink(worker.job_id));
  const columns = [
    ["Host", (worker) => twoLines(worker.host, `process ${worker.pid}`), "title"],
    ["Device", device, "wide"],
    ["Backends", (worker) => [backends(worker), missing(worker).map((each) => h("div.aside", `${each.name}: ${each.unavailable}`))], "wide"],
    ["State", state],
    ["Started", (worker) => when(worker.started_at), "number"],
  ];
  return card("Workers", null, table(columns, workers));
}

function queuesCard(queues) {
  const columns = [
    ["Device", (queue) => queue.device, "title"],
    ["Jobs", (queue) => queue.jobs, "number"],
    ["Tasks waiting", (queue) => queue.queued, "number"],
    ["Tasks running", (queue) => queue.running, "number"],
    ["Longest wait", (queue) => (queue.oldest_wait_seconds == null ? format.NONE : format.duration(queue.oldest_wait_seconds)), "number"],
  ];
  const idle = h("p.muted", "No work is waiting. ", h("a", { id: "start", href: href("/new") }, "Start a job"));
  return card("Queues", null, queues.length ? table(columns, queues) : idle);
}

function failuresCard(failed) {
  const columns = [
    ["Job", (job) => twoLines(h("a.strong", { id: job.id, href: href(`/jobs/${job.id}`) }, format.modelName(job)), job.device_name), "wrap"],
    ["Error", (job) => format.clipped(advice(job.error), 240), "wide"],
    ["At fault", (job) => (job.bad_input ? "The input" : "The fleet"), "tight"],
    ["Failed", (job) => when(job.finished_at), "number"],
  ];
  const kernels = (outcome) => h("a", { id: outcome, href: href("/costs", { outcome }) }, format.words(outcome));
  return card(
    "Recent failures",
    ["A kernel’s failure does not end its job. See those that ", kernels("crashed"), ", ", kernels("hung"), " or were ", kernels("wrong"), "."],
    failed.length ? table(columns, failed) : h("p.muted", "No job has failed."),
  );
}
