// The last look before a signature, and the signed report.

import { post } from "./account.js";
import { $, button, confirmed, el, hint } from "./dom.js";
import { documentName, heading, patient, statusText, when } from "./entries.js";

const CONTRADICTION = "The text contradicts";

let turns = 0; // only the latest preview is shown
let previewed = null;

const prose = (text) => el("p", { className: "prose" }, text);
const line = (title, text) => el("p", {}, el("span", { className: "hint" }, `${title} `), text);

// A key that is held, or a double click, must not run on from the last sentence to the signature.
$("sign-dialog").onkeydown = (event) => {
  if (event.repeat && event.key === "Enter") event.preventDefault();
};
$("sign-stay").onclick = $("sign-next").onclick = (event) => {
  if (event.detail > 1) event.preventDefault();
};

// Resolves to `then`, "stay" or "next" if the reader signs, and the very `report` that was shown.
export async function askToSign(study, signer) {
  const { tags } = study.opened.entry;
  $("sign-patient").textContent = patient(tags);
  $("sign-note").textContent = `You sign as ${signer}. A signed report is sent on, and never changes.`;
  const closed = confirmed($("sign-dialog"));
  for (const id of ["sign-report", "sign-warnings"]) $(id).replaceChildren();
  showPending(study);
  await closed;
  return { then: $("sign-dialog").returnValue, report: previewed };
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
    const remove = choice("Remove", () => section.remove(sentence));
    return el("li", {}, el("span", {}, wording), confirm, remove);
  };
  const rows = study.sections.flatMap((it) => it.pending?.map((one) => row(it, one)) ?? []);
  $("pending").replaceChildren(...rows);
  $("sign-pending").hidden = !rows.length;
  $("sign-stay").disabled = $("sign-next").disabled = true;
  ($("pending").querySelector("button") ?? $("sign-report")).focus();
  const turn = ++turns;
  const { shown, report } = await preview(study);
  if (turn !== turns) return;
  previewed = report;
  $("sign-report").replaceChildren(...shown);
  const warnings = [...$("warnings").children].map((it) => it.textContent);
  const lines = warnings.filter((text) => text.startsWith(CONTRADICTION));
  if (!$("unrevised").hidden) lines.unshift($("unrevised-text").textContent);
  $("sign-warnings").replaceChildren(...lines.map((text) => el("li", {}, text)));
  if (rows.length || !report) return;
  $("sign-stay").disabled = $("sign-next").disabled = false;
  if (document.activeElement === $("sign-report")) $("sign-next").focus();
}

// The service says what it would sign, so that the reader sees just that.
async function preview(study) {
  try {
    await study.reviser.settled();
    const report = study.snapshot();
    return { shown: content(await post(`${study.path}/preview`, { report })), report };
  } catch (error) {
    return { shown: [el("p", { className: "failed", role: "alert" }, error.message)] };
  }
}

function content({ sections, findings }) {
  const texts = sections.filter((it) => it.kind === "open");
  const answers = sections.filter((it) => it.kind !== "open");
  return [
    ...texts.flatMap((it) => [el("h3", {}, it.title), prose(it.text)]),
    ...findings.map((it) => line(heading(it.title), statusText(it))),
    ...answers.map((it) => line(heading(it.title), it.text)),
  ];
}

export function showSigned(signed, deliveries) {
  $("signed").hidden = !signed;
  if (!signed) return $("signed").replaceChildren();
  const article = (number, signature, ...parts) => {
    const own = deliveries.filter((it) => it.number === number).map(delivery);
    const by = hint(`Signed by ${signature.signer}, ${when(signature.at)}`);
    return el("article", {}, ...parts, by, ...own);
  };
  const addenda = signed.addenda.map(({ text, signature }, at) =>
    article(at + 1, signature, el("h3", {}, documentName(at + 1)), prose(text)),
  );
  $("signed").replaceChildren(article(0, signed.signature, ...content(signed)), ...addenda);
}

function delivery({ destination, sent, error }) {
  const to = `the ${destination.toUpperCase()}`;
  if (sent) return hint(`Sent to ${to}, ${when(sent)}`);
  return el("p", { className: "hint unsaved" }, `Not yet sent to ${to}${error ? `: ${error}` : "."}`);
}
