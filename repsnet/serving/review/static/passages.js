// An answer's text, with the parts that can be selected and the words that are doubtful.

import { el, percent } from "./dom.js";
import { showSimilar } from "./similar.js";
import { scrollByKey, showEvidence } from "./viewer.js";

export const DOUBTFUL = 0.5;

let selected = null;

export function deselect(within = document) {
  if (selected && !within.contains(selected)) return;
  if (selected) selected.ariaPressed = false;
  selected = null;
  showEvidence();
  showSimilar(null);
}

// A span, since a button cannot break across lines. `evidence` has its `heatmaps` and `slices`.
export function selectable(answer, evidence, subject, ...children) {
  const properties = { className: "passage", role: "button", tabIndex: 0, ariaPressed: false };
  const passage = el("span", properties, ...children);
  // A screen reader gives a button's text without its marks.
  const doubtful = [...passage.querySelectorAll("mark")].map((mark) => mark.textContent);
  if (doubtful.length) passage.ariaDescription = `Doubtful: ${doubtful.join(", ")}`;
  passage.onclick = () => {
    if (selected === passage) return deselect();
    if (selected) selected.ariaPressed = false;
    selected = passage;
    passage.ariaPressed = true;
    showEvidence(evidence, subject);
    showSimilar(answer);
  };
  passage.onkeydown = (event) => {
    if (event.key === "Escape") deselect();
    if (selected === passage) scrollByKey(event);
    if (event.key !== "Enter" && event.key !== " ") return;
    event.preventDefault();
    passage.click();
  };
  return passage;
}

// Each with its `wording`, and its `words` counted from its own start.
export function sentencesOf(answer) {
  const letters = [...answer.answer]; // offsets count code points, and JavaScript's do not
  const whole = { start: 0, end: letters.length, basis: "unchecked", heatmaps: answer.heatmaps };
  return (answer.sentences.length ? answer.sentences : [whole])
    .map(({ start, end, basis, findings, heatmaps, slices }) => {
      const inside = answer.words.filter((word) => word.start >= start && word.end <= end);
      const words = inside.map((it) => ({ ...it, start: it.start - start, end: it.end - start }));
      const evidence = { heatmaps, slices, stated: basis === "finding" ? findings : [] };
      return { wording: letters.slice(start, end).join(""), basis, evidence, words };
    })
    .filter((sentence) => sentence.wording.trim());
}

// Those that still stand in `text`, which may be a correction: in its order, each with its `at`.
export function locate(sentences, text) {
  const found = [];
  const wordings = new Map(sentences.map((sentence) => [sentence.wording, sentence]));
  for (const [wording, sentence] of wordings) {
    for (let at = text.indexOf(wording); at >= 0; at = text.indexOf(wording, at + 1)) {
      if (standsAlone(text, at, at + wording.length)) found.push({ ...sentence, at });
    }
  }
  let done = 0;
  return found
    .sort((a, b) => a.at - b.at || b.wording.length - a.wording.length)
    .filter(({ at, wording }) => at >= done && (done = at + wording.length));
}

// In "no effusion." the model's "effusion." is not the model's sentence any more.
function standsAlone(text, start, end) {
  const ended = (part) => /(^|\p{Sentence_Terminal}["'”’)\]]*)\s*$|\n\s*\n\s*$/u.test(part);
  const last = /^\s*($|\n\s*\n)|^\.(\s|$)/.test(text.slice(end));
  return ended(text.slice(0, start)) && (last || ended(text.slice(0, end)));
}

export function passage(answer, { wording, evidence, words }) {
  const letters = [...wording];
  const cut = (from, to) => letters.slice(from, to).join("");
  const parts = [];
  let done = 0;
  for (const word of words) {
    if (word.confidence >= DOUBTFUL || word.start < done) continue;
    const title = `Doubtful: ${percent(word.confidence)}`;
    parts.push(cut(done, word.start), el("mark", { title }, cut(word.start, word.end)));
    done = word.end;
  }
  return selectable(answer, evidence, wording, ...parts, cut(done));
}
