// What the page says of the service, and of the study that is open.

import { json } from "./api.js";
import { $, day, el } from "./dom.js";
import { namesOf } from "./files.js";

// Asked again for each study, since a new model may have been rolled out.
export async function describeService(signal) {
  const service = await json("model", undefined, signal);
  const { questions } = service;
  describeModel(service);
  $("known").replaceChildren(...questions.map((it) => el("option", { value: it.question })));
  return service;
}

export function describeModel({ model, synthetic = false, failed_controls = [] }) {
  $("model").replaceChildren(...(model ? ["Model ", el("code", {}, model)] : []));
  if (synthetic) $("model").append(el("span", { className: "badge" }, "Synthetic"));
  $("controls").replaceChildren(...failed_controls.map((text) => el("p", {}, text)));
}

// The second argument is the reply of /v1/pictures.
export function describeStudy(files, { dicom }) {
  const patient = [
    dicom.PatientName?.replaceAll("^", " ").trim(),
    dicom.PatientID && `ID ${dicom.PatientID}`,
    dicom.AccessionNumber && `accession ${dicom.AccessionNumber}`,
    day(dicom.StudyDate),
  ].filter(Boolean);
  const names = namesOf(files);
  const parts = [el("span", { className: "names", title: names }, names)];
  if (patient.length) parts.unshift(el("b", {}, patient.join(" · ")));
  $("identity").replaceChildren(...parts);
}
