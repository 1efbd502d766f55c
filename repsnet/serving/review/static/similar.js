// Other patients' reports. They are shown here and never leave in an export.

import { form, json } from "./api.js";
import { $, el } from "./dom.js";

export const DEGRADED = "A part of the index did not answer.";

let ofStudy = { cases: [], note: "" };
let selected = null;

export function findSimilar(files, question, signal) {
  showFound(() => json("similar", form(files, { question }), signal), signal);
}

export async function showFound(search, signal) {
  setSimilar([], "Searching…");
  try {
    const { cases, degraded } = await search();
    const note = cases.length ? "Other patients’ reports, nearest first." : "None was found.";
    setSimilar(cases, degraded ? `${note} ${DEGRADED}` : note);
  } catch (error) {
    if (!signal.aborted) setSimilar([], error.message);
  }
}

export function setSimilar(cases, note) {
  ofStudy = { cases, note };
  showSimilar(selected);
}

// What was retrieved for the selected answer; with none selected, for the study.
export function showSimilar(answer) {
  selected = answer;
  const { cases, note } = answer?.evidence.length
    ? { cases: answer.evidence, note: `Other patients’ answers, retrieved for “${answer.question}”` }
    : ofStudy;
  $("similar-note").textContent = note;
  // Without its question, a report reads well enough and a "yes" does not.
  const varied = cases.some((one) => one.question !== (answer ?? cases[0]).question);
  const terse = !answer && cases.some((one) => one.answer.length < 40);
  $("cases").replaceChildren(...cases.map((one) => card(one, varied || terse)));
}

function card({ answer, question, similarity, case: id }, withQuestion) {
  const name = el("span", {}, id ? `Case ${id.slice(0, 8)}` : "Case");
  const score = el("span", {}, `similarity ${similarity.toFixed(2)}`);
  return el(
    "li",
    {},
    el("div", { className: "meta" }, name, score),
    withQuestion && question && el("p", { className: "hint" }, question),
    el("p", {}, answer),
  );
}
