// Opens a study, and sees to it that the last one is neither lost nor taken for the new one.

import { form, json } from "./api.js";
import { $, Refusal, announce, clearProblem, confirmed, el, showProblem } from "./dom.js";
import { checkSize, held } from "./files.js";
import { describeService, describeStudy } from "./header.js";
import { uploadedImages } from "./loading.js";
import { showEarlier } from "./pair.js";
import { deselect } from "./passages.js";
import { Study } from "./study.js";
import { showImages } from "./viewer.js";

const OWN = "model"; // the template of the questions that the model was trained on

export let study = null;
let opening = new AbortController();

// From the moment that other files are chosen, the last study is gone or, if unsaved, covered.
// `chosen` may be a promise, while a folder is listed.
export async function open(chosen) {
  opening.abort();
  const { signal } = (opening = new AbortController());
  clearProblem();
  showDesk(false);
  $("opening").textContent = study?.exporting ? "Finishing the export…" : "Opening…";
  try {
    const exported = await (study?.exporting ?? true);
    signal.throwIfAborted();
    if (exported && !study?.unsaved) clearDesk();
    $("opening").textContent = "Opening…";
    const service = await describeService(signal);
    const found = await chosen;
    if (!found.length) throw new Refusal("The folder holds no file. Choose another.");
    checkSize(found, service.limits);
    const files = await held(found, signal);
    const shown = await json("pictures", form(files, { stills: true }), signal);
    const next = { files, shown, closing: new AbortController() };
    next.images = await uploadedImages(shown, files, next.closing.signal);
    signal.throwIfAborted();
    const discarded = !study || (await confirmed($("discard-dialog")));
    signal.throwIfAborted();
    if (discarded) begin(next, service);
    else goBack();
  } catch (error) {
    showProblem(error, () => open(chosen));
  }
  if (!signal.aborted) $("opening").textContent = "";
}

export function goBack() {
  opening.abort();
  $("opening").textContent = "";
  showDesk(true);
}

export function showOptions(shown) {
  $("options").hidden = !shown;
  $("show-options").ariaExpanded = shown;
}

function showDesk(shown) {
  $("welcome").hidden = shown;
  $("desk").hidden = $("opener").hidden = !shown;
  $("covered").hidden = !study;
  $(shown ? "report-title" : "choose").focus();
}

function clearDesk() {
  study?.close();
  study = null;
  showImages();
  showEarlier(null);
  $("earlier-dialog").close();
  $("give-earlier").textContent = "Add an earlier study";
  deselect();
  $("identity").replaceChildren();
  $("context").value = $("question").value = "";
  $("covered").hidden = true;
}

function begin({ files, shown, images, closing }, service) {
  const { templates, evidence, heatmaps } = service;
  clearDesk();
  clearProblem();
  showImages(images, shown.windows);
  describeStudy(files, shown);
  study = new Study(files, shown, service);
  study.signal.addEventListener("abort", () => closing.abort());
  const sr = $("format").querySelector("[value=sr]");
  sr.disabled = !shown.all_dicom;
  if (sr.disabled && sr.selected) $("format").value = "text";
  $("similar").hidden = !evidence;
  for (const part of document.querySelectorAll("[data-heatmaps]")) part.hidden = !heatmaps;
  showDesk(true);
  $("sheet").scrollTop = 0;

  // The last one drafted with, or the model's own. Any other is for the reader to choose.
  const template = [$("template").dataset.used, OWN].find((name) => templates.includes(name));
  const label = (name) => (name === OWN ? "The model’s own" : name);
  $("template").replaceChildren(...templates.map((it) => el("option", { value: it }, label(it))));
  $("template-row").hidden = $("redraft").hidden = !templates.length;
  showOptions(!template);
  if (template) {
    $("template").value = template;
    study.draft(template);
  } else {
    const or = templates.length ? ", or draft one from a template" : "";
    $("empty").textContent = `This model has no report of its own. Ask it a question${or}.`;
    $("empty").hidden = false;
    announce($("empty").textContent);
    study.findSimilar();
  }
}
