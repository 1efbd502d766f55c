// How drafts fared with their readers, by week and model.

import { showAccount } from "./account.js";
import { json } from "./api.js";
import { $, el, hint, showProblem } from "./dom.js";

const DAY = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeZone: "UTC" });

const count = (number) => number.toLocaleString();
const share = (part) => `${(part * 100).toFixed(1)}%`;

function duration(seconds) {
  if (seconds < 90) return `${Math.round(seconds)} s`;
  return seconds < 5400 ? `${Math.round(seconds / 60)} min` : `${(seconds / 3600).toFixed(1)} h`;
}

function findings(counts, { model, signed }) {
  const named = Object.entries(counts).sort((a, b) => b[1] - a[1]);
  if (!named.length) return el("td", {}, hint(model && signed ? "None" : "–"));
  const total = named.reduce((sum, [, times]) => sum + times, 0);
  const rate = `${count(total)}, or ${((100 * total) / signed).toFixed(1)} in 100 reports`;
  const badge = ([name, times]) => el("span", { className: "badge" }, `${name} ${count(times)}`);
  return el("td", {}, el("details", {}, el("summary", {}, rate), ...named.map(badge)));
}

function row(week, weeks) {
  const amount = (field, worded) => {
    if (week[field] === null) return el("td", {}, hint("–"));
    const cell = el("td", { className: "amount" }, worded(week[field]));
    cell.style.setProperty("--share", week[field] / (Math.max(...weeks.map((it) => it[field])) || 1));
    return cell;
  };
  return el(
    "tr",
    {},
    el("td", {}, DAY.format(new Date(week.week))),
    el("td", {}, week.model ? el("code", {}, week.model) : "No draft"),
    el("td", {}, count(week.drafted)),
    amount("unfamiliar_share", share),
    el("td", {}, count(week.signed)),
    amount("edits_per_report", (edits) => edits.toFixed(1)),
    amount("unchanged_share", share),
    amount("seconds_to_sign", duration),
    findings(week.added, week),
    findings(week.removed, week),
  );
}

async function show() {
  try {
    const { weeks } = await json("watching");
    $("weeks").replaceChildren(...weeks.map((week) => row(week, weeks)));
    for (const latest of $("weeks").querySelectorAll("tr:first-child details")) latest.open = true;
    $("none").hidden = weeks.length > 0;
  } catch (error) {
    showProblem(error, show);
  }
}

await showAccount();
show();
