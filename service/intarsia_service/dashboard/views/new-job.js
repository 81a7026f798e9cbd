// A new job: first the model, and then the options that it turns out to need.

import { go, href } from "../address.js";
import { get, post, upload, url } from "../api.js";
import { h, put } from "../dom.js";
import * as format from "../format.js";
import { attempt, card, facts, field, firstFew, heading, input, notice, select } from "../widgets.js";

const MODEL_FILE = /\.(onnx|mlir|mlirbc|stablehlo)$/i;

export async function newJobView({ query, signal }) {
  const body = query.graph ? await optionsForm(encodeURIComponent(query.graph), signal) : modelForm();
  return h("div.narrow", heading("New job", query.graph ? "Step 2 of 2: say how to tune it." : "Step 1 of 2: upload a model."), body);
}

function uploadProgress(outlet) {
  return (file, fraction) => put(outlet, h("p", { role: "status" }, `Uploading ${file.name}…`), h("progress", { value: fraction }));
}

async function uploadBlob(file, onProgress) {
  if (!crypto.subtle) throw new Error(`browsers hash files only on HTTPS or localhost; send ${file.name} with “intarsia tune --server”`);
  const content = await file.arrayBuffer().catch(() => {
    throw new Error(`${file.name} is too large for a browser to hash; send it with “intarsia tune --server”`);
  });
  const hash = new Uint8Array(await crypto.subtle.digest("SHA-256", content));
  const digest = [...hash].map((byte) => byte.toString(16).padStart(2, "0")).join("");
  await upload("PUT", url(`/blobs/${digest}`), file, onProgress);
  return digest;
}

async function uploadModel(files, onProgress) {
  if (files.length === 1) return upload("POST", url("/graphs", { name: files[0].name }), files[0], onProgress);
  const models = files.filter((file) => MODEL_FILE.test(file.name));
  if (models.length !== 1) throw new Error("choose one model, together with its weight files");
  const weights = {};
  for (const file of files) if (file !== models[0]) weights[file.name] = await uploadBlob(file, onProgress);
  return post("/graphs", { name: models[0].name, model: await uploadBlob(models[0], onProgress), weights });
}

function modelForm() {
  const outlet = h("div.stack");
  const onchange = ({ target }) => {
    const files = [...target.files];
    target.value = ""; // so that the same file, once mended, can be chosen again
    if (files.length) attempt(target, outlet, async () => go("/new", { graph: (await uploadModel(files, uploadProgress(outlet))).id }));
  };
  const zone = h(
    "label.drop",
    h("input", { type: "file", id: "model", multiple: true, onchange }),
    h("strong", "Choose a model, or drop it here"),
    h("span.muted", "ONNX or StableHLO. If its weights are in other files, choose those with it."),
  );
  return h("div.card.stack", zone, outlet);
}

async function optionsForm(id, signal) {
  const [graph, inputs, specs, workers] = await Promise.all(
    [[`/graphs/${id}`], [`/graphs/${id}/inputs`], ["/specs", { limit: 1000 }], ["/workers"]].map(([path, query]) => get(path, query, signal)),
  );
  const sizes = inputs.dims.map((name, place) =>
    input(`dim-${place}`, /batch/i.test(name) ? "1" : "", { required: true, inputmode: "numeric", pattern: " *\\d+( *, *\\d+)* *", title: "A size, or several with commas" }),
  );
  const ticks = (name, values) => h("div.ticks", [...new Set(values)].sort().map((value) => h("label", h("input", { type: "checkbox", name, value }), value)));
  const usable = specs.items.filter((each) => each.spec.costs !== "reported").map((each) => each.name);
  const backends = workers.items.flatMap((worker) => worker.backends.filter((each) => !each.unavailable).map((each) => each.name));
  const devices = [...new Map(workers.items.map(({ device }) => [device.model, device.kind]))];
  const samples = h("input", { type: "file", accept: ".npz", onchange: () => sizes.forEach((size) => (size.required = !samples.files.length)) });
  const [button, outlet] = [h("button.primary", "Start tuning"), h("div.stack")];

  const onsubmit = (event) => {
    event.preventDefault();
    const form = new FormData(event.target);
    const given = (name, convert = String) => (form.get(name) ? convert(form.get(name)) : undefined);
    const sized = inputs.dims.map((name, place) => [name, sizes[place].value.match(/\d+/g)?.map(Number)]).filter(([, each]) => each);
    attempt(button, outlet, async () => {
      const job = await post("/jobs", {
        graph_id: graph.id,
        dims: Object.fromEntries(sized.map(([name, each]) => [name, each.length > 1 ? each : each[0]])),
        inputs: samples.files[0] && (await uploadBlob(samples.files[0], uploadProgress(outlet))),
        budget: given("budget", Number),
        threads: given("threads", Number),
        precision: given("precision"),
        device_model: given("device"),
        device: given("device", (model) => new Map(devices).get(model)),
        specs: form.getAll("specs"),
        backends: form.getAll("backends"),
      });
      go(`/jobs/${job.id}`);
    });
  };
  return h(
    "form",
    { onsubmit },
    !workers.items.length && notice("warn", "No worker is live, so the job will wait. Start one with ", h("code", "intarsia worker"), "."),
    card(
      graph.name || "The model",
      [`${format.bytes(graph.size)} · `, h("a", { href: href("/new") }, "Choose another model")],
      firstFew(Object.entries(inputs.types), 8, (some) => facts(some.map(([name, type]) => [name, h("code", type)]))),
    ),
    sizes.length > 0 &&
      card("Dimensions", "The model leaves these open. Give each a size, or several with commas.", h("div.fields", sizes.map((size, place) => field(inputs.dims[place], size)))),
    card(
      "Options",
      "All are optional.",
      h(
        "div.fields",
        field("Budget", input("budget", "", { type: "number", min: 0, step: "any", placeholder: "No limit" }), "Seconds of measuring"),
        field("Device", select("device", "", [["", "A GPU if there is one"], ...devices.map(([model]) => [model, model])])),
        field("Threads", input("threads", "", { type: "number", min: 1, max: 256, placeholder: "Every core" })),
        field("Precision", select("precision", "", [["", "The model’s own"], "fp32", "tf32", "fp16", "bf16"])),
      ),
      backends.length > 0 && h("fieldset", h("legend", "Backends"), ticks("backends", backends), h("span.aside", "With none ticked, all compete")),
      h(
        "fieldset",
        h("legend", "Partition specs"),
        ticks("specs", usable),
        h("span.aside", usable.length ? "Each replaces its backend’s own rule" : ["None is stored, so each backend uses its own rule. Add one with ", h("code", "POST /v1/specs")]),
      ),
      field("Sample inputs", samples, "An .npz with an array for each input. Without one, inputs are seeded."),
    ),
    outlet,
    h("div.actions", button),
  );
}
