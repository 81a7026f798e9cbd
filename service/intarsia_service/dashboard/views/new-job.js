// A new job: first the model, and then its options. With `job` in the address, those start as that job's.

import { go } from "../address.js";
import { get } from "../api.js";
import { h } from "../dom.js";
import { draftOf, savedDraft } from "../form/draft.js";
import { optionsForm } from "../form/options.js";
import { fileInput, uploadModel } from "../form/uploads.js";
import { attempt, failure, heading } from "../widgets.js";

const page = (step, body) => h("div.narrow", heading("New job", step), body);

export async function newJobView({ query, signal }) {
  if (!query.graph) return modelPage(signal);
  const path = `/graphs/${encodeURIComponent(query.graph)}`;
  let graph, inputs;
  try {
    [graph, inputs] = await Promise.all([get(path, {}, signal), get(`${path}/inputs`, {}, signal)]);
  } catch (error) {
    if (![404, 422].includes(error.status)) throw error;
    return modelPage(signal, failure(error));
  }
  const draft = savedDraft() ?? draftOf(query.job ? (await get(`/jobs/${encodeURIComponent(query.job)}`, {}, signal)).options : {});
  return page("Step 2 of 2: say how to tune it.", await optionsForm(graph, inputs, draft, signal));
}

function modelPage(signal, refusal) {
  const outlet = h("div.stack", refusal);
  const picker = fileInput({ id: "model" }, (files) =>
    attempt([picker], outlet, async () => go("/new", { graph: (await uploadModel(files, outlet, signal)).id })),
  );
  const zone = h(
    "label.drop",
    picker,
    h("strong", "Choose a model, or drop it here"),
    h("span.muted", "ONNX or StableHLO. If its weights are in other files, choose those with it."),
  );
  return page("Step 1 of 2: upload a model.", h("div.card.stack", zone, outlet));
}
