// The review page of a worklist: opens its studies one after another, and closes them.

import { post, showAccount } from "./account.js";
import { download, json } from "./api.js";
import { $, Refusal, announce, clearProblem, confirmed, el, onSubmit, showProblem } from "./dom.js";
import * as words from "./entries.js";
import { describeModel } from "./header.js";
import { storedImages } from "./loading.js";
import { showEarlier } from "./pair.js";
import { deselect } from "./passages.js";
import { askToSign, showSigned } from "./signing.js";
import { StoredStudy } from "./stored.js";
import { showImages } from "./viewer.js";

const DELIVERY_POLL = 3000; // milliseconds

let study = null;
let busy = false; // one step at a time, so that none ends on another study than it began on

const user = await showAccount(mayLeave);
const loose = () => Boolean($("addendum-text").value.trim() || $("kept-text").value);

async function attempt(step) {
  if (busy) return;
  busy = true;
  clearProblem();
  try {
    await step();
  } catch (error) {
    const stale = error.status === 409 && study;
    if (stale) showStale(error);
    else showProblem(error, () => attempt(step));
  } finally {
    busy = false;
    $("desk").inert = false;
    $("opening").textContent = "";
  }
}

// Nothing can be typed between the last save and what follows it.
function hold(doing) {
  $("desk").inert = true;
  $("opening").textContent = doing;
}

function showStale({ message }) {
  $("conflict-text").textContent = message;
  $("conflict").hidden = $("reopen").hidden = false;
  $("conflict-sign-in").hidden = true;
}

async function open(id) {
  hold("Opening…");
  const [opened, service] = await Promise.all([json(`studies/${id}`), json("model")]);
  const shown = await json(`studies/${id}/pictures?revision=${opened.revision}`);
  const [slices, closing] = [`studies/${id}/slices?revision=${opened.revision}`, new AbortController()];
  const images = await storedImages(shown, slices, closing.signal);
  const earlier = shown.earlier && {
    ...shown.earlier,
    images: await storedImages(shown.earlier, `${slices}&earlier=true`, closing.signal),
    details: words.earlierDetails(shown.earlier.dicom),
  };
  if (study?.opened.entry.id !== opened.entry.id) forget(), ($("addendum-text").value = "");
  else if (study.unsaved) keep(study.written);
  study?.close();
  deselect();
  history.replaceState(null, "", `review?study=${opened.entry.id}`);
  showImages(images, shown.windows);
  showEarlier(earlier, opened.entry.tags);
  study = new StoredStudy(opened, user.id);
  study.signal.addEventListener("abort", () => closing.abort());
  const model = opened.signed ? opened.signed.model : opened.draft?.model;
  describeModel(model === service.model ? service : { model });
  describe(opened, shown.earlier_note);
  showControls(opened, shown.earlier_note);
  const heatmaps = service.heatmaps && opened.draft && !opened.signed;
  for (const part of document.querySelectorAll("[data-heatmaps]")) part.hidden = !heatmaps;
  $("desk").hidden = $("desk").inert = false;
  $("sheet").scrollTop = 0;
  $("report-title").focus();
  study.showSaved();
  if (opened.revision && !opened.signed) study.begin();
  $("similar").hidden = !service.evidence || !opened.draft || Boolean(opened.signed);
  if (!$("similar").hidden) study.searchSimilar();
  followDeliveries(study, opened.deliveries);
}

function describe({ entry, signed, draft }, uncompared) {
  const { tags, state, note, late, editor } = entry;
  $("study-title").textContent = words.patientName(tags);
  $("identity").replaceChildren(
    el("b", {}, words.patientDetails(tags)),
    el("span", {}, words.joined(words.studyName(entry), words.studyDetails(entry))),
  );
  $("report-title").textContent = signed ? "Signed report" : draft ? "Draft report" : "Report";
  $("state").textContent = signed ? "Final" : state === "dismissed" ? "Dismissed" : "Preliminary";
  $("state").classList.toggle("final", Boolean(signed));
  const since = `since this report was ${signed ? "signed" : "begun"}`;
  const signedFor = signed && words.patient(signed.tags);
  const notes = [
    late && `Its images, its patient's details or its earlier study have changed ${since}. Check them.`,
    signed && signedFor !== words.patient(tags) && `This report was signed for ${signedFor}.`,
    !signed && state === "arriving" && (note || "This study is still arriving."),
    !signed && state !== "arriving" && note && `There is no draft. ${note}`,
    state === "editing" && editor !== user.name && `${editor} has begun this report.`,
    (signed ? late : !draft?.warnings.includes(uncompared)) && uncompared,
  ];
  $("notes").replaceChildren(...notes.filter(Boolean).map((text) => el("li", {}, text)));
}

function showControls({ entry, revision, signed, draft }, uncompared) {
  $("sign").hidden = !revision || Boolean(signed);
  $("export").hidden = $("addendum").hidden = !signed;
  $("download").disabled = false;
  $("redraft").hidden = $("sign").hidden || Boolean(draft && !draft.warnings.includes(uncompared));
  $("close").hidden = !revision || !(entry.late || !["signed", "dismissed"].includes(entry.state));
  $("close").textContent = signed ? "Needs no addendum" : "Dismiss";
  $("format").querySelector("[value=sr]").disabled = !signed?.tags.StudyInstanceUID;
  $("format").value = "text";
}

async function followDeliveries({ opened, path, signal }, deliveries) {
  showSigned(opened.signed, deliveries);
  while (deliveries.some((it) => !it.sent) && !signal.aborted) {
    await new Promise((resolve) => setTimeout(resolve, DELIVERY_POLL));
    const now = await json(`${path}/deliveries`, undefined, signal).catch(() => deliveries);
    const changed = JSON.stringify(now) !== JSON.stringify(deliveries);
    if (changed && !signal.aborted) showSigned(opened.signed, (deliveries = now));
  }
}

function keep(text) {
  $("kept-text").value = [$("kept-text").value, text].filter(Boolean).join("\n\n");
  $("kept").hidden = !$("kept-text").value;
}

function forget() {
  $("kept-text").value = "";
  $("kept").hidden = true;
}

function ask(title, note, yes) {
  for (const [part, text] of Object.entries({ title, note, yes })) $(`ask-${part}`).textContent = text;
  return confirmed($("ask-dialog"));
}

async function mayLeave() {
  if (!study || ((await study.settled()) && !loose())) return true;
  return ask("Leave this study?", "Some of what you wrote is not saved, and will be lost.", "Leave");
}

async function moveOn() {
  const { id } = await post(`${study.path}/next`, { query: words.storedQuery() });
  if (id !== null) return open(id);
  window.onbeforeunload = null;
  location.assign("./");
}

async function next() {
  hold("Saving…");
  if (await mayLeave()) await moveOn();
}

async function mustBeSaved(saved = study.settled()) {
  if (!(await saved)) throw new Refusal("Your changes must be saved first, and are not.");
}

async function sign() {
  if ($("sign").hidden) return;
  await mustBeSaved();
  const { then, report } = await askToSign(study, user.name);
  if (!then) return;
  hold("Signing…");
  await mustBeSaved(study.saver.flush());
  await post(`${study.path}/sign`, { ...study.quoted, report });
  await closed(then === "next" && !loose(), "The report is signed.");
}

// What follows a signature is a step of its own, so that trying it again signs nothing again.
async function closed(onward, news) {
  announce(news);
  const step = onward ? moveOn : () => open(study.opened.entry.id);
  $("sign").hidden = true;
  await step().catch(({ message }) => showProblem(new Error(`${news} ${message}`), () => attempt(step)));
}

async function amend() {
  const text = $("addendum-text").value.toWellFormed();
  if (!(await ask("Sign this addendum?", "It is sent on, and never changes.", "Sign"))) return;
  hold("Signing…");
  await post(`${study.path}/amend`, { ...study.quoted, text });
  $("addendum-text").value = "";
  await closed(false, "The addendum is signed.");
}

async function dismiss() {
  const question = study.opened.signed
    ? ["Close it without an addendum?", "The study leaves the list of those to be read.", "Close it"]
    : ["Dismiss this study?", "It gets no report here. You can still find it, and sign it.", "Dismiss"];
  if (!(await ask(...question))) return;
  hold("Saving…");
  await mustBeSaved();
  await post(`${study.path}/dismiss`, study.quoted);
  await closed(!loose(), "The study is closed.");
}

async function redraft() {
  await post(`${study.path}/redraft`);
  $("redraft").hidden = true;
  $("notes").append(el("li", {}, "The model is asked again. Open this study again in a moment."));
}

$("next").onclick = () => attempt(next);
$("sign").onclick = () => attempt(sign);
$("close").onclick = () => attempt(dismiss);
$("redraft").onclick = () => attempt(redraft);
$("reopen").onclick = () => attempt(() => open(study.opened.entry.id));
$("forget").onclick = forget;
onSubmit("addendum", () => attempt(amend));
onSubmit("export", () =>
  attempt(() => download(`${study.path}/export`, JSON.stringify({ format: $("format").value }))),
);
$("sheet").addEventListener("focusout", (event) => {
  if (event.target.matches(".section textarea")) study.reviser.resume();
});
document.querySelector("nav").onclick = async (event) => {
  if (!event.target.matches("a") || event.ctrlKey || event.metaKey) return;
  event.preventDefault();
  if (!(await mayLeave())) return;
  window.onbeforeunload = null;
  location.assign(event.target.href);
};
document.onkeydown = (event) => {
  if (!study || !event.altKey || event.ctrlKey || event.metaKey || event.repeat) return;
  // On a Mac, Option with a letter types another, which a text field must get.
  const letter = event.target.matches("textarea") ? event.key : event.code.replace("Key", "");
  const step = { n: next, s: sign }[letter.toLowerCase()];
  if (!step || document.querySelector("dialog[open]")) return;
  event.preventDefault();
  attempt(step);
};
window.onbeforeunload = (event) => {
  if (study?.unsaved || loose()) event.preventDefault();
};

const wanted = new URLSearchParams(location.search).get("study");
if (/^\d+$/.test(wanted)) attempt(() => open(wanted));
else location.replace("./");
