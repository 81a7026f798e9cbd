// The second step of a new job: the options that its model turns out to need.

import { go, href } from "../address.js";
import { get, jobStarter, post } from "../api.js";
import { h, keepingFocus, put } from "../dom.js";
import * as format from "../format.js";
import { actionButton, attempt, card, facts, failure, field, firstFew, input, notice, select } from "../widgets.js";
import { readDims } from "./dims.js";
import { optionsOf, saveDraft } from "./draft.js";
import { estimateCard } from "./estimate.js";
import { fileInput, uploadBlob } from "./uploads.js";

export async function optionsForm(graph, inputs, draft, signal) {
  const [specs, workers] = await Promise.all([get("/specs", { limit: 1000 }, signal), get("/workers", {}, signal)]);
  const kinds = new Map(workers.items.map(({ device }) => [device.model, device.kind]));
  const [button, outlet, start] = [h("button.primary", "Start tuning"), h("div.stack"), jobStarter(signal)];
  const tryOnModel = (trial) => post(`/graphs/${graph.id}/inputs`, trial, signal);
  const jobOf = (readings) => ({ graph_id: graph.id, ...optionsOf(draft, readings, kinds) });
  const sizes = sizeFields(inputs.dims, draft);

  const record = () => {
    const data = new FormData(form);
    for (const name of Object.keys(draft.texts)) draft.texts[name] = data.get(name);
    for (const name of Object.keys(draft.ticks)) draft.ticks[name] = data.getAll(name);
    const readings = sizes.read();
    saveDraft(draft);
    return readings;
  };
  const oninput = () => {
    record();
    put(outlet); // a refusal or an estimate was of what the form held before
  };
  const onsubmit = (event) => {
    event.preventDefault();
    const readings = record();
    attempt([button], outlet, async () => {
      if (readings.size) await tryOnModel({ dims: Object.fromEntries([...readings].map(([name, { high }]) => [name, high])) });
      go(`/jobs/${(await start(jobOf(readings))).id}`);
    });
  };
  const estimate = async () => {
    if (form.reportValidity()) put(outlet, estimateCard(await post("/estimate", jobOf(record()), signal)));
  };
  const form = h(
    "form",
    { oninput, onsubmit },
    !workers.items.length && notice("warn", "No worker is live, so the job will wait. Start one with ", h("code", "intarsia worker"), "."),
    card(
      graph.name || "The model",
      [`${format.bytes(graph.size)} · `, h("a", { href: href("/new") }, "Choose another model")],
      firstFew(Object.entries(inputs.types), 8, (some) => facts(some.map(([name, type]) => [name, h("code", type)]))),
      await sampleFields(draft, tryOnModel, button, oninput, signal),
    ),
    inputs.dims.length > 0 && card("Dimensions", "The model leaves these open. Give each a size (8), a list (1, 4, 8), a range (1..512) or a sum of others (past+seq).", sizes.element),
    card("Options", "All are optional.", optionFields(draft, specs.items, workers.items)),
    outlet,
    h("div.actions", button, actionButton("button", "Estimate", outlet, estimate, "Predict the latency from stored costs, and run nothing")),
  );
  sizes.read();
  return form;
}

function sizeFields(names, draft) {
  const fields = names.map((name, place) => {
    const reading = h("span.aside", { id: `reading-${place}`, "aria-live": "polite" });
    return { name, reading, control: input(`dim-${place}`, draft.dims.get(name), { "aria-label": name, "aria-describedby": reading.id, autocapitalize: "off" }) };
  });
  const read = () => {
    draft.dims = new Map(fields.map(({ name, control }) => [name, control.value]));
    const readings = readDims(draft.dims, draft.samples.map((sample) => sample.dims));
    for (const { name, reading, control } of fields) {
      const { problem, text = problem } = readings.get(name);
      control.setCustomValidity(problem ?? "");
      reading.classList.toggle("bad", Boolean(problem && control.value));
      if (reading.textContent !== text) put(reading, text);
    }
    return readings;
  };
  return { element: h("div.fields", fields.map(({ name, reading, control }) => field(name, [control, reading]))), read };
}

/** A sample is sent and tried on the model as soon as it is chosen, since it may settle the sizes. */
async function sampleFields(draft, tryOnModel, startButton, onChange, signal) {
  const [list, outlet] = [h("div"), h("div.stack")];
  const tried = async ({ name, digest }) => {
    const { sample_dims: dims } = await tryOnModel({ sample: digest }).catch((error) => {
      throw Object.assign(error, { message: `cannot use “${name}”: ${error.message}` });
    });
    return { name, digest, dims };
  };
  const draw = () => {
    const remove = (sample) => h("button.more", { type: "button", "aria-label": `Remove ${sample.name}`, onclick: () => change(draft.samples.filter((each) => each !== sample)) }, "Remove");
    keepingFocus(() => put(list, draft.samples.map((sample) => h("p", `${sample.name} `, remove(sample)))), picker);
  };
  const change = (samples) => {
    draft.samples = samples;
    draw();
    onChange();
  };
  const picker = fileInput({ id: "samples", accept: ".npz" }, (files) =>
    attempt([picker, startButton], outlet, async () => {
      for (const file of files) {
        const sample = await tried({ name: file.name, digest: await uploadBlob(file, outlet, signal) });
        change([...draft.samples.filter((each) => each.digest !== sample.digest), sample]);
      }
    }),
  );
  for (const sample of draft.samples.splice(0)) {
    try {
      draft.samples.push(sample.dims ? sample : await tried(sample));
    } catch (error) {
      if (![404, 422].includes(error.status)) throw error;
      put(outlet, failure(error));
    }
  }
  draw();
  return [field("Sample inputs", picker, "Typical requests, each an .npz with an array for each input. Without any, inputs are seeded."), list, outlet];
}

function optionFields({ texts, ticks: ticked, carried }, specs, workers) {
  const ticks = (name, values, label = String) =>
    h("div.ticks", [...new Set([...values, ...ticked[name]])].sort().map((value) => h("label", h("input", { type: "checkbox", name, value, checked: ticked[name].includes(value) }), label(value))));
  const group = (title, boxes, hint) => h("fieldset", h("legend", title), boxes, h("span.aside", hint));
  const runnable = specs.filter((each) => each.spec.costs !== "reported").map((each) => each.name);
  const backends = workers.flatMap((worker) => worker.backends.filter((each) => !each.unavailable).map((each) => each.name));
  const devices = [...new Set(workers.map(({ device }) => device.model))].map((model) => [model, model]);
  const precisions = ["fp32", workers.some(({ device }) => device.kind === "cuda") && "tf32", "fp16", "bf16", "int8", "int4"].filter(Boolean);
  const described = (name) => `${format.words(name)}: ${format.clipped(JSON.stringify(carried[name]), 100)}`;
  return [
    h(
      "div.fields",
      field("Budget", input("budget", texts.budget, { type: "number", min: 0, step: "any", placeholder: "No limit" }), "Seconds of measuring"),
      field("Device", select("device", texts.device, [["", "A GPU if there is one"], ...devices])),
      field("Threads", input("threads", texts.threads, { type: "number", min: 1, max: 256, placeholder: "Every core" })),
      field("Precision", select("precision", texts.precision, [["", "The model’s own"], ...precisions])),
    ),
    field("State", h("textarea", { id: "state", name: "state", rows: 2, placeholder: "e.g. past_key_values.*=present.*", autocapitalize: "off" }, texts.state), "Inputs and the outputs that feed them in the next call, one pair to a line"),
    backends.length + ticked.backends.length > 0 && group("Backends", ticks("backends", backends), "With none ticked, all compete"),
    runnable.length > 0 && group("Partition specs", ticks("specs", runnable), "Each replaces its backend’s own rule"),
    group("Stored costs", ticks("fresh", ["Measure afresh"]), "Unless this is ticked, the job reuses what was measured before"),
    Object.keys(carried).length > 0 && group("From the earlier job", ticks("kept", Object.keys(carried), described), "The form cannot edit these. Untick one to drop it."),
  ];
}
