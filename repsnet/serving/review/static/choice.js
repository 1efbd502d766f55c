// A closed answer that is no yes/no finding, such as a side or a size.

import { button, el, hint, percent } from "./dom.js";
import { DOUBTFUL, selectable } from "./passages.js";
import { TypedSection } from "./section.js";

const WORTH_SHOWING = 0.05; // an alternative's probability

export class ChoiceSection extends TypedSection {
  get work() {
    return { correction: this.correction };
  }

  set work({ correction = null }) {
    this.correction = correction;
    this.onChange(true);
  }

  get #confirmed() {
    return Boolean(this.drafted) && this.correction?.trim() === this.drafted;
  }

  // What the scroll bar calls its slices, while the model's answer stands.
  get marked() {
    return (this.correction === null || this.#confirmed) && this.drafted;
  }

  typed(correction) {
    this.undone = null;
    this.work = { correction };
    this.showFlag();
  }

  showFlag() {
    if (this.correction === null) this.flag = this.answer.abstained ? "Unsure" : "";
    else if (this.#confirmed) this.flag = "Confirmed";
    else this.flag = this.correction.trim() ? "Edited" : "Removed";
  }

  reading() {
    const { answer, correction } = this;
    const said = answer.confidence < DOUBTFUL ? el("mark", {}, answer.answer) : answer.answer;
    const own = selectable(answer, answer, `${this.title} — ${answer.answer}`, said);
    const sure = percent(answer.confidence);
    if (correction !== null && !this.#confirmed) {
      return [el("p", { className: "value" }, correction), hint("The model had ", own, ` ${sure}`)];
    }
    const others = answer.alternatives
      .filter((other) => other.confidence >= WORTH_SHOWING)
      .map((other) => `${other.answer} ${percent(other.confidence)}`)
      .join(", ");
    if (answer.abstained) {
      const guess = hint("Best guess: ", own, ` ${sure}`, others && `; or ${others}`);
      return [el("p", { className: "value unanswered" }, "Not answered"), guess, this.undoButton()];
    }
    const meter = el("meter", { value: answer.confidence, ariaLabel: "Confidence" });
    const confidence = el("span", { className: "confidence" }, meter, sure);
    const value = el("p", { className: "value" }, el("span", {}, own, this.#tick()), confidence);
    return [value, others && hint(`or ${others}`), this.undoButton()];
  }

  editor() {
    const choices = [this.answer, ...this.answer.alternatives].map((it) =>
      this.chip(`${it.answer} ${percent(it.confidence)}`, () => this.typed(it.answer)),
    );
    const chips = el("div", { className: "chips" }, ...choices, this.restoreChip());
    return [this.field(this.correction ?? this.drafted, 1), chips];
  }

  #tick() {
    const toggle = () => {
      this.typed(this.#confirmed ? null : this.drafted);
      this.show();
      this.body.querySelector(".tick").focus();
    };
    const ariaLabel = `Confirm: ${this.title}`;
    return button("", toggle, { className: "tick", ariaLabel, ariaPressed: this.#confirmed });
  }
}
