// Where a report's sections go: the text, positive and resolved findings, other answers, two folds.

import { ChoiceSection } from "./choice.js";
import { $, el } from "./dom.js";
import { FindingSection, isPositive } from "./finding.js";
import { deselect } from "./passages.js";
import { TextSection } from "./text.js";

const FOLDS = { absent: "absent", "not assessed": "unassessed" };
const LISTS = ["texts", "positive", "resolved", "answers", ...Object.values(FOLDS)];

export function newSection(title, answer, source, onChange) {
  const closed = answer.finding ? FindingSection : ChoiceSection;
  const Kind = answer.kind === "open" ? TextSection : closed;
  const section = new Kind(title, answer, source, onChange);
  section.show();
  return section;
}

export function showSections(sections) {
  deselect($("sections"));
  for (const id of LISTS) $(id).replaceChildren();
  for (const id of Object.values(FOLDS)) $(`${id}-fold`).open = false;
  const chance = (section) => section.answer.finding?.probability ?? 0;
  const flagged = sections.filter((it) => isPositive(it.answer.finding?.status));
  flagged.sort((a, b) => chance(b) - chance(a));
  for (const section of new Set([...flagged, ...sections])) $(listOf(section)).append(section.element);
  arrange(sections);
}

// A finding that the reader marks present joins the positive ones, until that is taken back.
export function arrange(sections) {
  const findings = sections.filter((section) => section.answer.finding);
  for (const [at, section] of findings.entries()) {
    const list = $(listOf(section));
    if (list.contains(section.element)) continue;
    const fold = list.closest("details");
    const next = fold && findings.slice(at).find((it) => list.contains(it.element));
    const focused = section.element.querySelector(":focus");
    list.insertBefore(section.element, next?.element ?? null);
    if (fold && focused) Object.assign(fold, { hidden: false, open: true });
    focused?.focus();
  }
  $("positive-group").hidden = !findings.length;
  $("resolved-group").hidden = !$("resolved").children.length;
  $("no-positive").hidden = $("positive").children.length > 0;
  for (const id of Object.values(FOLDS)) {
    $(`${id}-fold`).hidden = !$(id).children.length;
    $(`${id}-count`).textContent = $(id).children.length;
  }
}

// A flag that the reader overrules stays in sight.
function listOf({ answer, status, change }) {
  if (!answer.finding) return answer.kind === "open" ? "texts" : "answers";
  if (isPositive(status) || isPositive(answer.finding.status)) return "positive";
  if ([change, answer.finding.change].includes("resolved")) return "resolved";
  return FOLDS[answer.finding.status];
}

export function showWarnings(warnings) {
  const said = [...$("controls").children].map((line) => line.textContent);
  const rest = warnings.filter((text) => !said.includes(text));
  $("warnings").replaceChildren(...rest.map((text) => el("li", {}, text)));
  $("warnings-panel").hidden = !rest.length;
}

// The text stays in sight while the findings scroll, so focus must not land beneath it.
new ResizeObserver(() => {
  $("sheet").style.setProperty("--texts", `${$("texts").offsetHeight + 8}px`);
}).observe($("texts"));
