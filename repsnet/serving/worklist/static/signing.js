// The last look before a signature, and the signed report.

import { $, button, confirmed, el, hint } from "./dom.js";
import { documentName, joined, patientDetails, patientName, when } from "./entries.js";
import { isPositive } from "./finding.js";

const CONTRADICTION = "The text contradicts";

const prose = (text) => el("p", { className: "prose" }, text);
const line = (title, text) => el("p", {}, el("span", { className: "hint" }, `${title} `), text);
const heading = (title) => (/[?:.]$/.test(title) ? title : `${title}:`);

// A key that is held, or a double click, must not run on from the last sentence to the signature.
$("sign-dialog").onkeydown = (event) => {
  if (event.repeat && event.key === "Enter") event.preventDefault();
};
$("sign-stay").onclick = $("sign-next").onclick = (event) => {
  if (event.detail > 1) event.preventDefault();
};

// Resolves to "stay" or "next" if the reader signs.
export async function askToSign(study, signer) {
  const { tags } = study.opened.entry;
  $("sign-patient").textContent = joined(patientName(tags), patientDetails(tags));
  $("sign-note").textContent = `You sign as ${signer}. A signed report is sent on, and never changes.`;
  const closed = confirmed($("sign-dialog"));
  await showPending(study);
  await closed;
  return $("sign-dialog").returnValue;
}

async function showPending(study) {
  const row = (section, sentence) => {
    const { wording } = sentence;
    const choice = (label, act) =>
      button(label, (event) => event.detail < 2 && (act(), showPending(study)), {
        className: "chip",
        ariaLabel: `${label}: ${wording}`,
      });
    const confirm = choice("Confirm", () => section.confirm([wording]));
    return el("li", {}, el("span", {}, wording), confirm, choice("Remove", () => section.remove(sentence)));
  };
  const rows = study.sections.flatMap((it) => it.pending?.map((one) => row(it, one)) ?? []);
  $("pending").replaceChildren(...rows);
  $("sign-pending").hidden = !rows.length;
  $("sign-stay").disabled = $("sign-next").disabled = rows.length > 0;
  $("sign-report").replaceChildren(...study.sections.map(preview).filter(Boolean));
  ($("pending").querySelector("button") ?? $("sign-next")).focus();
  showContradictions();
  await study.reviser.settled();
  showContradictions();
}

function showContradictions() {
  const lines = [...$("warnings").children].filter((it) => it.textContent.startsWith(CONTRADICTION));
  $("sign-warnings").replaceChildren(...lines.map((it) => it.cloneNode(true)));
}

function preview(section) {
  const { title, answer, correction, status } = section;
  if (answer.finding) return (isPositive(status) || correction) && line(heading(title), status);
  if (answer.kind === "open") return section.text.trim() && prose(section.text);
  const said = correction ?? section.drafted;
  return said.trim() && line(heading(title), said);
}

export function showSigned(signed, deliveries) {
  $("signed").hidden = !signed;
  if (!signed) return $("signed").replaceChildren();
  const article = (number, signature, ...parts) => {
    const own = deliveries.filter((it) => it.number === number).map(delivery);
    const by = hint(`Signed by ${signature.signer}, ${when(signature.at)}`);
    return el("article", {}, ...parts, by, ...own);
  };
  const texts = signed.sections.filter((it) => it.kind === "open");
  const answers = signed.sections.filter((it) => it.kind !== "open");
  const report = [
    ...texts.flatMap((it) => [el("h3", {}, it.title), prose(it.text)]),
    ...signed.findings.map((it) => line(heading(it.title), it.status)),
    ...answers.map((it) => line(heading(it.title), it.text)),
  ];
  const addenda = signed.addenda.map(({ text, signature }, at) =>
    article(at + 1, signature, el("h3", {}, documentName(at + 1)), prose(text)),
  );
  $("signed").replaceChildren(article(0, signed.signature, ...report), ...addenda);
}

function delivery({ destination, sent, error }) {
  const to = `the ${destination.toUpperCase()}`;
  if (sent) return hint(`Sent to ${to}, ${when(sent)}`);
  return el("p", { className: "hint unsaved" }, `Not yet sent to ${to}${error ? `: ${error}` : "."}`);
}
