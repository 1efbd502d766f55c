// One section of the report: the model's answer, and the reader's correction of it.

import { button, el } from "./dom.js";
import { deselect } from "./passages.js";

// A subclass has `show()`, which draws it.
export class Section {
  correction = null;
  included = true;
  body = el("div", { className: "body" });
  tools = el("div", { className: "actions" });
  #flag = el("span", { className: "flag" });

  // `source` is the reply that holds the answer. `onChange` hears whether the text must follow.
  constructor(title, answer, source, onChange) {
    Object.assign(this, { title, answer, source, onChange });
    this.heading = el("div", { className: "title" }, el("h3", {}, title), this.#flag);
    const className = `section ${answer.finding ? "finding" : answer.kind}`;
    this.element = el("article", { className }, this.heading, this.body, this.tools);
  }

  get changed() {
    return this.correction !== null;
  }

  set flag(flag) {
    this.#flag.textContent = this.#flag.dataset.flag = flag;
  }

  // Takes over the reader's work on the same question in the last draft.
  adopt(old) {
    this.correction = old.correction;
  }

  // Takes over work that was saved, as `toJSON` gave it.
  restore({ correction }) {
    this.correction = correction;
  }

  toJSON() {
    const { title, correction, source } = this;
    return { title, answer: bare(this.answer), correction, model: source.model };
  }
}

// A section that the reader types into. A subclass has `reading()`, `editor()` and `typed(text)`.
export class TypedSection extends Section {
  editing = false;
  #edit = button("Edit", () => this.toggle());

  constructor(...given) {
    super(...given);
    this.tools.append(this.#edit);
  }

  get drafted() {
    return this.answer.abstained ? "" : this.answer.answer;
  }

  toggle() {
    this.body.querySelector("textarea")?.blur(); // a rewrite may be waiting for this
    this.editing = !this.editing;
    this.show();
    const field = this.body.querySelector("textarea");
    (field ?? this.#edit).focus();
    if (this.answer.kind === "closed") field?.select(); // typing replaces a short answer
  }

  show() {
    const action = this.editing ? "Done" : "Edit";
    this.#edit.textContent = action;
    this.#edit.ariaLabel = `${action}: ${this.title}`;
    this.element.classList.toggle("editing", this.editing);
    deselect(this.body);
    this.body.replaceChildren(...(this.editing ? this.editor() : this.reading()).filter(Boolean));
    this.showFlag();
  }

  // Each keystroke counts at once, so that an open editor holds nothing that could be lost.
  field(value, rows) {
    const field = el("textarea", { value, ariaLabel: this.title, rows });
    field.oninput = () => this.typed(field.value.toWellFormed());
    field.onkeydown = (event) => {
      const ends = event.key === "Enter" && (rows === 1 || event.ctrlKey || event.metaKey);
      if (event.isComposing || !(ends || event.key === "Escape")) return;
      event.preventDefault();
      this.toggle();
    };
    return field;
  }

  chip(label, act) {
    return button(label, () => (act(), this.toggle()), { className: "chip" });
  }

  // "Restore the draft", which can be taken back until the next correction.
  restoreChip() {
    return this.chip("Restore the draft", () => {
      if (this.correction === null) return;
      this.undone = this.work;
      this.work = {};
    });
  }

  undoButton() {
    const undo = () => {
      [this.work, this.undone] = [this.undone, null];
      this.show();
      this.#edit.focus();
    };
    return this.undone && button("Undo the restore", undo, { className: "chip undo" });
  }
}

// Without heatmaps, which are large, slices, which a late image would renumber, and the evidence,
// which holds other patients' text.
export function bare({ question, answer, confidence, kind, abstained, given, finding, sentences }) {
  const spans = sentences.map(({ heatmaps, slices, ...span }) => span);
  return { question, answer, confidence, kind, abstained, given, finding, sentences: spans };
}
