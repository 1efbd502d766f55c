// A yes/no finding: its status and change, how well this model did on it, and the reader's decision.

import { button, chanceText, el, hint } from "./dom.js";
import { deselect, selectable } from "./passages.js";
import { Section, bare } from "./section.js";

const STATUS = { yes: "present", possible: "possible", no: "absent" };
const CHANGES = ["new", "worse", "better", "unchanged"]; // of a finding that is there
const UNCOMPARED = "not compared";

export const isPositive = (status) => status === "present" || status === "possible";

export class FindingSection extends Section {
  #buttons = { yes: this.#button("Present", "yes"), no: this.#button("Absent", "no") };
  #status = el("span", { className: "status" });
  #changes = el("select", { className: "change", ariaLabel: `Change: ${this.title}` });
  #implied = null; // the answer that follows from another of the reader's, such as a main finding

  constructor(...given) {
    super(...given);
    const name = this.heading.querySelector("h3");
    name.after(this.#status, this.#changes);
    name.onclick = () => this.#status.querySelector(".passage")?.click();
    this.#changes.onchange = () => this.#name(this.#changes.value);
    Object.assign(this.tools, { role: "group", ariaLabel: this.title });
    this.tools.append(...Object.values(this.#buttons));
  }

  // The reader's answer. A change may follow it in the correction, as in "yes, worse".
  get #decision() {
    return this.correction?.split(", ")[0];
  }

  get #fitting() {
    return isPositive(this.status) ? CHANGES : ["resolved"];
  }

  get status() {
    return STATUS[this.#decision] ?? (this.#implied ?? this.answer).finding.status;
  }

  // As the service reads it: an answer that names no change keeps the model's, if that fits.
  get change() {
    const named = this.correction?.split(", ")[1] ?? this.answer.finding.change;
    return this.#fitting.includes(named) ? named : null;
  }

  // What the scroll bar calls its slices, while it stands.
  get marked() {
    return isPositive(this.status) && this.title;
  }

  // A change that was named against another earlier study says nothing of this one.
  adopt(old) {
    const same = this.source.compared && old.source.earlier === this.source.earlier;
    this.correction = same ? old.correction : old.#decision;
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
    const { answer, correction, status, change } = this;
    const planned = statusText(answer.finding);
    const subject = `${this.title} — ${planned}`;
    const decided = correction !== null || this.#implied;
    const looked = decided ? this.marked && answer.slices?.length : status !== "not assessed";
    const said = decided ? status : planned;
    deselect(this.#status);
    this.#status.replaceChildren(looked ? selectable(answer, answer, subject, said) : said);
    this.element.dataset.status = status;
    this.#showChanges();
    const before = answer.finding.change ?? null;
    const same = status === answer.finding.status && change === before;
    this.flag = !decided ? "" : same ? "Confirmed" : "Edited";
    const overruled = !same && hint(`The model had: ${planned}`, before && `, ${before}`);
    this.body.replaceChildren(...[overruled, record(answer.finding)].filter(Boolean));
    for (const [value, it] of Object.entries(this.#buttons)) it.ariaPressed = value === this.#decision;
  }

  #showChanges() {
    const options = [UNCOMPARED, ...this.#fitting].map((value) => el("option", { value }, value));
    this.#changes.hidden = !this.source.compared || this.status === "not assessed";
    this.#changes.replaceChildren(...options);
    this.#changes.value = this.#changes.dataset.change = this.change ?? UNCOMPARED;
  }

  // The status stays as it is. "Possible" has no button, so the model's change takes it back.
  #name(change) {
    const decision = Object.keys(STATUS).find((key) => STATUS[key] === this.status);
    const back = decision === "possible" && change === (this.answer.finding.change ?? UNCOMPARED);
    this.#decide(back ? null : `${decision}, ${change}`);
  }

  #decide(correction) {
    this.correction = correction;
    this.show();
    this.onChange(true);
  }

  // Pressed again, it gives the decision back to the model.
  #button(label, value) {
    const choose = (event) => {
      if (event.detail > 1) return; // rows move, so a double click would end on another finding
      this.#decide(this.#decision === value ? null : value);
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
