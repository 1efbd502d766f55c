// What the page says of the service, and of the study that is open.

import { json } from "./api.js";
import { $, el } from "./dom.js";

// Asked again for each study, since a new model may have been rolled out.
export async function describeService(signal) {
  const service = await json("model", undefined, signal);
  const { questions, limits } = service;
  describeModel(service);
  $("known").replaceChildren(...questions.map((it) => el("option", { value: it.question })));
  $("accepted").textContent = `Up to ${limits.images} PNG, JPEG or DICOM files of one study.`;
  return service;
}

export function describeModel({ model, synthetic = false, failed_controls = [] }) {
  $("model").replaceChildren(...(model ? ["Model ", el("code", {}, model)] : []));
  if (synthetic) $("model").append(el("span", { className: "badge" }, "Synthetic"));
  $("controls").replaceChildren(...failed_controls.map((text) => el("p", {}, text)));
}

// The second argument is the reply of /v1/pictures.
export function describeStudy(files, { dicom, pictures, frames }) {
  const patient = [
    dicom.PatientName?.replaceAll("^", " ").trim(),
    dicom.PatientID && `ID ${dicom.PatientID}`,
    dicom.AccessionNumber && `accession ${dicom.AccessionNumber}`,
    dicom.StudyDate,
  ].filter(Boolean);
  const names = files.map((file) => file.name).join(", ");
  const parts = [el("span", { className: "names", title: names }, names)];
  if (patient.length) parts.unshift(el("b", {}, patient.join(" · ")));
  $("identity").replaceChildren(...parts);
  describeFrames(pictures.length, frames);
}

export function describeFrames(shown, frames) {
  $("frames").hidden = frames === shown;
  $("frames").textContent = `${shown} of ${frames} frames: the model sees only these.`;
}
