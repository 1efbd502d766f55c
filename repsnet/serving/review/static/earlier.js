// The dialog in which the reader gives the open study its earlier one.

import { form, json } from "./api.js";
import { $, onSubmit } from "./dom.js";
import { checkSize, held, namesOf, onChosen } from "./files.js";
import { uploadedImages } from "./loading.js";
import { showEarlier } from "./pair.js";

let asking = null; // while the dialog is open: its `study`, the `files` chosen, and its `request`

export function askForEarlier(study, files = []) {
  if (!$("earlier-dialog").open) {
    asking?.request.abort();
    asking = { study, request: new AbortController() };
    $("earlier-text").value = study.earlier?.report ?? "";
    $("earlier-text").maxLength = study.service.limits.earlier_report_length;
    $("earlier-unused").hidden = study.service.earlier;
    $("earlier-remove").hidden = !study.earlier;
    $("earlier-dialog").showModal();
    choose(study.earlier?.files ?? []);
  }
  if (files.length) choose(files);
}

function choose(files) {
  if (!asking) return;
  asking.request.abort();
  asking.files = files;
  $("earlier-names").textContent = namesOf(files) || "No images chosen. You can also drop them here.";
  $("earlier-problem").textContent = $("earlier-working").textContent = "";
}

async function compare() {
  choose(asking.files);
  const { study, files: chosen } = asking;
  const { signal } = (asking.request = new AbortController());
  const report = $("earlier-text").value.trim().toWellFormed();
  $("earlier-working").textContent = "Opening…";
  try {
    if (!chosen.length && !report) throw new Error("Choose its images, or give its report.");
    checkSize([...study.files, ...chosen], study.service.limits);
    const files = await held(chosen, signal);
    const shown = new AbortController();
    const pictures = files.length ? await opened(study, files, signal, shown.signal) : {};
    signal.throwIfAborted();
    use(study, { files, report, ...pictures, close: () => shown.abort() });
  } catch (error) {
    if (signal.aborted) return;
    $("earlier-problem").textContent = error.message.replace(/^earlier: the /, "The ");
    $("earlier-working").textContent = "";
  }
}

// The service refuses another patient's study, the same one and a later one, before it is shown.
async function opened(study, files, signal, shown) {
  const both = form(study.files, { earlier: files, stills: true });
  const { earlier } = await json("pictures", both, signal);
  const checked = earlier.dicom.PatientID && study.dicom.PatientID;
  const details = `${checked ? "" : "Patient not checked · "}${namesOf(files)}`;
  return { images: await uploadedImages(earlier, files, shown), dicom: earlier.dicom, details };
}

function use(study, earlier) {
  $("earlier-dialog").close();
  showEarlier(earlier, study.dicom);
  $("give-earlier").textContent = earlier ? "Change the earlier study" : "Add an earlier study";
  study.compareWith(earlier);
}

// Nothing of it stays, to be taken for the next patient's.
$("earlier-dialog").onclose = () => {
  if ($("earlier-dialog").open) return; // the event comes late, and it has been opened again
  choose([]);
  asking = null;
  $("earlier-text").value = "";
};
onSubmit("earlier-form", compare);
onChosen($("earlier-files"), choose);
onChosen($("earlier-folder"), choose);
$("earlier-choose").onclick = () => $("earlier-files").click();
$("earlier-choose-folder").onclick = () => $("earlier-folder").click();
$("earlier-cancel").onclick = () => $("earlier-dialog").close();
$("earlier-remove").onclick = () => use(asking.study, null);
