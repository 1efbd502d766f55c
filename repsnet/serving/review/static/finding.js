// A yes/no finding: its status, how well this model did on it, and the reader's decision.

import { button, chanceText, el, hint } from "./dom.js";
import { deselect, selectable } from "./passages.js";
import { Section, bare } from "./section.js";

const STATUS = { yes: "present", no: "absent" };

export const isPositive = (status) => status === "present" || status === "possible";

export class FindingSection extends Section {
  #buttons = { yes: this.#button("Present", "yes"), no: this.#button("Absent", "no") };
  #status = el("span", { className: "status" });
  #implied = null; // the answer that follows from another of the reader's, such as a main finding

  constructor(...given) {
    super(...given);
    this.heading.querySelector("h3").after(this.#status);
    Object.assign(this.tools, { role: "group", ariaLabel: this.title });
    this.tools.append(...Object.values(this.#buttons));
  }

  get status() {
    return STATUS[this.correction] ?? (this.#implied ?? this.answer).finding.status;
  }

  restore(saved) {
    super.restore(saved);
    this.#implied = saved.rewritten;
  }

  toJSON() {
    return { ...super.toJSON(), rewritten: this.#implied && bare(this.#implied) };
  }

  toRewrite() {
    return super.toJSON();
  }

  follow(rewritten) {
    const implied = rewritten.given && this.correction === null ? rewritten : null;
    if (!implied && !this.#implied) return;
    this.#implied = implied;
    this.show();
  }

  show() {
    const { answer, correction, status } = this;
    const planned = statusText(answer.finding);
    const subject = `${this.title} — ${planned}`;
    const decided = correction !== null || this.#implied;
    const looked = !decided && status !== "not assessed";
    const said = decided ? status : planned;
    deselect(this.#status);
    this.#status.replaceChildren(looked ? selectable(answer, answer.heatmaps, subject, said) : said);
    this.element.dataset.status = status;
    this.flag = !decided ? "" : status === answer.finding.status ? "Confirmed" : "Edited";
    const overruled = status !== answer.finding.status && hint(`The model had: ${planned}`);
    this.body.replaceChildren(...[overruled, record(answer.finding)].filter(Boolean));
    for (const [value, it] of Object.entries(this.#buttons)) it.ariaPressed = value === correction;
  }

  // Pressed again, it gives the decision back to the model.
  #button(label, value) {
    const choose = (event) => {
      if (event.detail > 1) return; // rows move, so a double click would end on another finding
      this.correction = this.correction === value ? null : value;
      this.show();
      this.onChange(true);
    };
    return button(label, choose, { className: "decide", ariaLabel: `${label}: ${this.title}` });
  }
}

// Beside "absent" or "not assessed", a number would reassure.
function statusText({ status, probability }) {
  if (probability === null || !isPositive(status)) return status;
  return `${status} (${chanceText(probability)})`;
}

function record({ status, skill }) {
  if (!skill) return hint("How well this model does on it was not measured.");
  const [cases, studies] = [skill.positives, skill.studies].map((it) => it.toLocaleString("en"));
  const parts = [
    skill.sensitivity !== null && `found ${inTen(skill.sensitivity)}`,
    skill.precision !== null && `${inTen(skill.precision)} of its flags were right`,
  ].filter(Boolean);
  const line =
    status === "not assessed" || !parts.length
      ? hint(`Not shown to detect it; ${cases} of ${studies} studies had it.`)
      : hint(`This model ${parts.join("; ")}.`);
  line.title = `Measured on ${studies} held-out studies, ${cases} of them with this finding.`;
  return line;
}

// Rounding never turns a few into none, or most into all.
function inTen(share) {
  if (share > 0 && share < 0.05) return "under 1 in 10";
  return share >= 0.95 && share < 1 ? "over 9 in 10" : `${Math.round(share * 10)} in 10`;
}
