// The list of studies. It refreshes itself.

import { post, showAccount } from "./account.js";
import { json } from "./api.js";
import { $, announce, chanceText, clearProblem, el, hint, onSubmit, showProblem } from "./dom.js";
import * as words from "./entries.js";

const REFRESH = 4000; // milliseconds
const TYPING_PAUSE = 250;
const HISTORY = " Those that the PACS already had are listed only if they are within --pacs-days.";

const fields = $("query").elements;
const user = await showAccount();
const isReader = user.roles.includes("reader");

let query = { show: "open", search: "", modality: "", finding: "", ...words.storedQuery() };
let places = [null]; // where each page so far began
let latest = new AbortController();
let timer;

function refresh(pause = 0) {
  latest.abort();
  clearTimeout(timer);
  const { signal } = (latest = new AbortController());
  timer = setTimeout(async () => {
    try {
      show(await post("worklist", { query, after: places.at(-1) }, signal));
      clearProblem();
    } catch (error) {
      if (signal.aborted) return;
      if (error.status === 401) return $("studies").replaceChildren(), location.reload();
      showProblem(new Error(`The list may be old. ${error.message}`), refresh);
    }
    refresh(REFRESH);
  }, pause);
}

function show({ page, findings, status }) {
  const sorts = [...new Set([...findings, query.finding])].filter(Boolean);
  const options = sorts.map((value) => el("option", { value }, `Probability: ${value}`));
  const waits = !["signed", "dismissed", "all"].includes(query.show);
  const time = el("option", { value: "" }, waits ? "Longest waiting" : "Newest");
  update(fields.finding, [time, ...options]);
  fields.finding.value = query.finding;
  const titles = [waits ? "Waiting" : "Arrived", "Patient", "Study", "The model flagged"];
  titles.push(...[query.finding].filter(Boolean), "State");
  update($("columns"), titles.map((title) => el("th", {}, title)));
  const focused = document.activeElement.closest("tr")?.dataset.study;
  update($("studies"), page.items.map((entry) => row(entry, waits, findings.length > 0)));
  if (focused) $("studies").querySelector(`[data-study="${focused}"] a`)?.focus({ preventScroll: true });
  update($("notes"), notes(status));
  const narrowed = query.search || query.modality || query.show !== "open" || places.length > 1;
  $("none").hidden = page.items.length > 0;
  const idle = `No study is waiting to be read.${status.polled ? HISTORY : ""}`;
  $("none").textContent = narrowed ? "No study matches." : idle;
  $("place").textContent = page.next || places.length > 1 ? `Page ${places.length}` : "";
  $("earlier").disabled = places.length === 1;
  $("later").disabled = !page.next;
  $("later").onclick = () => turn([...places, page.next]);
}

// What has not changed stays, and with it a selection or an open menu.
function update(parent, children) {
  const same = (child, at) => child.isEqualNode(parent.children[at]);
  if (children.length !== parent.children.length || !children.every(same)) {
    parent.replaceChildren(...children);
  }
}

function row(entry, waits, flagging) {
  const cell = (...parts) => el("td", {}, ...parts);
  const href = `review?study=${entry.id}`;
  const name = words.patientName(entry.tags);
  const opens = isReader && entry.state !== "arriving";
  const chance = entry.probability === null ? "–" : chanceText(entry.probability);
  const line = el(
    "tr",
    {},
    el("td", { className: "time" }, (waits ? words.since : words.when)(entry.arrived)),
    cell(opens ? el("a", { href }, name) : el("b", {}, name), hint(words.patientDetails(entry.tags))),
    cell(words.studyName(entry), hint(words.joined(words.studyDetails(entry), `no. ${entry.id}`))),
    cell(...draft(entry, flagging)),
    query.finding && el("td", { className: "time" }, chance),
    cell(...state(entry)),
  );
  line.dataset.study = entry.id;
  return line;
}

// Of a model that flags no findings at all, "nothing flagged" would reassure.
function draft({ state, note, flags, unfamiliar }, flagging) {
  if (note || state === "arriving") return [hint(note || "Waiting for its images and its draft.")];
  const flagged = flags.map(({ name, probability }) =>
    el("span", { className: "badge" }, probability === null ? name : `${name} ${chanceText(probability)}`),
  );
  const doubt = unfamiliar && hint("Unlike the model's training images.");
  return [...(flagged.length ? flagged : [hint(flagging ? "Nothing flagged" : "–")]), doubt];
}

function state({ state, editor, late, unsent }) {
  const alert = (text) => el("span", { className: "badge alert" }, text);
  return [
    el("span", { className: `state ${state}` }, words.STATES[state]),
    late && alert("Study changed"),
    unsent > 0 && alert("Unsent"),
    editor && hint(editor),
  ];
}

function notes({ unsent, oldest_unsent, polled, pacs_error }) {
  const silent = polled ? ` It last answered ${words.since(polled)} ago.` : "";
  const waiting = words.counted(unsent, "delivery is", "deliveries are");
  return [
    pacs_error && `New studies may be missing: ${pacs_error}${silent}`,
    unsent > 0 && `${waiting} still unsent, the oldest for ${words.since(oldest_unsent)}.`,
  ].filter(Boolean).map((text) => el("li", {}, text));
}

function turn(to, pause) {
  places = to;
  $("later").disabled = $("earlier").disabled = true;
  document.querySelector(".rows").scrollTop = 0;
  refresh(pause);
}

$("earlier").onclick = () => turn(places.slice(0, -1));
$("query").oninput = ({ target }) => {
  query = { ...query, [target.name]: target.value.toWellFormed() };
  words.storeQuery(query);
  turn([null], target.matches("input") ? TYPING_PAUSE : 0);
};
onSubmit("query", () => $("studies").querySelector("a")?.focus());
$("studies").onclick = ({ target }) => {
  if (!target.matches("a") && getSelection().isCollapsed) target.closest("tr").querySelector("a")?.click();
};
document.onkeydown = (event) => {
  const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  if (event.target.closest("dialog, select") || event.altKey || event.ctrlKey || event.metaKey) return;
  if (step) {
    const links = [...$("studies").querySelectorAll("a")];
    links[links.indexOf(event.target) + step]?.focus();
  } else if (event.key === "/" && !event.target.matches("input")) fields.search.select();
  else return;
  event.preventDefault();
};

$("add").hidden = !isReader;
$("add").onclick = () => $("add-dialog").showModal();
$("add-cancel").onclick = () => $("add-dialog").close();
$("add-dialog").onclose = () => ($("adding").reset(), $("add-problem").replaceChildren());
onSubmit("adding", async () => {
  try {
    await json("studies", new FormData($("adding")));
    $("add-dialog").close();
    announce("The study was added.");
    refresh();
  } catch (error) {
    $("add-problem").textContent = error.message;
  }
});

fields.show.value = query.show;
// What was typed while the page loaded goes first.
for (const name of ["search", "modality"]) query[name] = fields[name].value ||= query[name];
words.storeQuery(query);
refresh();
