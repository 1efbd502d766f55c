// The outbox, removing a patient, and the audit trail.

import { post, showAccount } from "./account.js";
import { json } from "./api.js";
import { $, button, clearProblem, confirmed, el, hint, onSubmit, showProblem } from "./dom.js";
import { counted, documentName, when } from "./entries.js";

const RESEND_WAIT = 2000; // milliseconds, for the next try to end

const tableRow = (...cells) => el("tr", {}, ...cells.map((cell) => el("td", {}, cell)));

async function attempt(act) {
  clearProblem();
  try {
    await act();
  } catch (error) {
    showProblem(error, () => attempt(act));
  }
}

// `name` is the route's, and the table's.
async function fill(name, row, parameters = {}) {
  const { items, next } = await json(`${name}?${new URLSearchParams(parameters)}`);
  $(name)[parameters.after ? "append" : "replaceChildren"](...items.map(row));
  $(`${name}-none`).hidden = $(name).children.length > 0;
  $(`${name}-more`).hidden = !next;
  $(`${name}-more`).onclick = () => {
    $(`${name}-more`).hidden = true;
    attempt(() => fill(name, row, { ...parameters, after: next }));
  };
}

function delivery({ created, study_id, number, destination, identifier, attempts, error }) {
  const resend = async () => {
    await post(`studies/${study_id}/resend`);
    await new Promise((resolve) => setTimeout(resolve, RESEND_WAIT));
    await showAll();
  };
  const named = el("div", {}, documentName(number), hint(identifier));
  const retry = button("Try now", () => attempt(resend));
  const to = destination.toUpperCase();
  return tableRow(when(created), `no. ${study_id}`, named, to, `${attempts}`, error, retry);
}

function event({ at, user_id, user_name, action, detail, study_id, study_uid }) {
  const who = el("span", { title: user_id }, user_name);
  const what = detail ? `${action} (${detail})` : action;
  return tableRow(new Date(at).toLocaleString(), who, what, study_id && `no. ${study_id}`, hint(study_uid));
}

const showAudit = () => fill("audit", event, $("study").value ? { study: $("study").value } : {});
const showAll = () => Promise.all([fill("outbox", delivery), showAudit()]);

onSubmit("audit-filter", () => attempt(showAudit));
onSubmit("erase", async () => {
  const patient_id = $("patient").value.trim().toWellFormed();
  $("erased").replaceChildren();
  $("erase-question").textContent = `Remove patient ${patient_id}?`;
  if (!(await confirmed($("erase-dialog")))) return;
  await attempt(async () => {
    const { studies, reports, unsent } = await post("erase", { patient_id });
    const parts = [counted(studies, "study", "studies"), counted(reports, "signed report")];
    const never = unsent ? ` Unsent, and now never sent: ${unsent}.` : "";
    $("erased").textContent = `Removed ${parts.join(" and ")}.${never}`;
    $("patient").value = "";
    await showAll();
  });
});

await showAccount();
attempt(showAll);
