// Opens a study, and sees to it that the earlier one is neither lost nor taken for the new one.

import { form, json } from "./api.js";
import { $, Refusal, announce, clearProblem, confirmed, el, showProblem } from "./dom.js";
import { describeService, describeStudy } from "./header.js";
import { deselect } from "./passages.js";
import { Study } from "./study.js";
import { loadPictures, showPictures } from "./viewer.js";

const OWN = "model"; // the template of the questions that the model was trained on

export let study = null;
let opening = new AbortController();

// From the moment that other files are chosen, the earlier study is gone or, if unsaved, covered.
export async function open(chosen) {
  if (!chosen.length) return;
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
    checkSize(chosen, service.limits);
    const files = await Promise.all(chosen.map(held));
    const shown = await json("pictures", form(files), signal);
    const pictures = await loadPictures(shown.pictures);
    signal.throwIfAborted();
    const discarded = !study || (await confirmed($("discard-dialog")));
    signal.throwIfAborted();
    if (discarded) begin(files, pictures, shown, service);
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
  $("desk").hidden = $("open").hidden = !shown;
  $("covered").hidden = !study;
  $(shown ? "report-title" : "choose").focus();
}

function clearDesk() {
  study?.close();
  study = null;
  showPictures([]);
  deselect();
  $("identity").replaceChildren();
  $("context").value = $("question").value = "";
  $("covered").hidden = true;
}

function checkSize(files, { images, bytes }) {
  if (files.length > images) {
    throw new Refusal(`These are ${files.length} files. Choose at most ${images}, of one study.`);
  }
  if (files.reduce((sum, file) => sum + file.size, 0) > bytes) {
    throw new Refusal(`The files have over ${Math.floor(bytes / 2 ** 20)} MiB. Choose fewer.`);
  }
}

// Held in memory, so that a file that changes on disk cannot change the study under its report.
async function held(file) {
  try {
    return new File([await file.arrayBuffer()], file.name);
  } catch {
    throw new Refusal(`${file.name}: it cannot be read. If it is a folder, choose the files in it.`);
  }
}

function begin(files, pictures, shown, { templates, evidence, heatmaps }) {
  clearDesk();
  clearProblem();
  showPictures(pictures);
  describeStudy(files, shown);
  study = new Study(files, shown.study, { evidence, heatmaps });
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
