// An open answer: the report's text, with the sentences that are the reader's to confirm.

import { button, el, hint } from "./dom.js";
import { locate, passage, sentencesOf } from "./passages.js";
import { TypedSection, bare } from "./section.js";

export class TextSection extends TypedSection {
  #rewritten = null; // the answer as /v1/rewrite last gave it
  #byHand = false; // whether that holds the reader's edits
  #confirmed = new Set(); // by wording, which a rewrite keeps

  get #latest() {
    return this.#rewritten ?? this.answer;
  }

  get #unedited() {
    return this.#rewritten?.answer ?? this.drafted;
  }

  get text() {
    return this.correction ?? this.#unedited;
  }

  // The service's sentences that still stand in the text.
  get #standing() {
    return locate(sentencesOf(this.#latest), this.text).filter((it) => it.basis !== "reader");
  }

  get changed() {
    return super.changed || this.#confirmed.size > 0;
  }

  get work() {
    return { correction: this.correction, rewritten: this.#latest };
  }

  set work(work) {
    this.#take(work);
    this.onChange(true);
  }

  adopt(old) {
    this.#confirmed = old.#confirmed;
    if (old.correction !== null) this.#take(old.work);
  }

  restore(saved) {
    this.#take(saved);
    const all = saved.confirmed === true && this.#standing.map((it) => it.wording);
    this.#confirmed = new Set(all || saved.confirmed || []);
  }

  // The sentences that nobody vouches for yet, each with its `wording` and its place `at`.
  get pending() {
    return this.#standing.filter((it) => this.#isPending(it));
  }

  confirm(wordings, confirmed = true) {
    for (const wording of wordings) this.#confirmed[confirmed ? "add" : "delete"](wording);
    this.show();
    this.onChange(false);
  }

  remove({ wording, at }) {
    const text = this.text;
    this.typed((text.slice(0, at) + text.slice(at + wording.length).trimStart()).trim());
    this.show();
  }

  #take({ correction = null, rewritten = null }) {
    [this.correction, this.#rewritten, this.#byHand] = [correction, rewritten, correction !== null];
  }

  toJSON() {
    const rewritten = this.#rewritten && bare(this.#rewritten);
    const all = this.#standing.length > 0 && !this.#unconfirmed.length;
    return { ...super.toJSON(), rewritten, confirmed: all || [...this.#confirmed] };
  }

  // Until the reader edits it, each rewrite starts from the draft, so a change can be taken back.
  toRewrite() {
    return this.correction === null ? super.toJSON() : this.toJSON();
  }

  follow(rewritten) {
    if (this.correction?.trim() === "") return;
    const correction = this.correction === null ? null : rewritten.answer;
    const bases = (answer) => answer.sentences.map((it) => it.basis).join();
    const asDrafted = rewritten.answer === this.drafted && bases(rewritten) === bases(this.answer);
    const same = correction === null && asDrafted;
    this.#take({ correction, rewritten: same ? null : rewritten });
    if (!this.editing) return this.show();
    this.body.querySelector("textarea").value = this.text;
    this.showFlag();
  }

  typed(text) {
    const unchanged = !this.#byHand && text.trim() === this.#unedited.trim();
    [this.correction, this.undone] = [unchanged ? null : text, null];
    this.showFlag();
    this.onChange(false);
  }

  showFlag() {
    if (this.correction !== null) this.flag = this.correction.trim() ? "Edited" : "Removed";
    else if (this.answer.abstained && !this.#rewritten) this.flag = "Unsure";
    else if (this.#confirmed.size && !this.#unconfirmed.length) this.flag = "Confirmed";
    else this.flag = this.text !== this.drafted ? "Rewritten" : "";
  }

  reading() {
    const text = this.text;
    if (!text.trim()) {
      const none = this.answer.abstained ? "Not answered." : "The model wrote nothing.";
      return [hint(this.correction === null ? none : "Left out."), this.undoButton()];
    }
    const own = sentencesOf(this.answer); // only the draft's sentences have heatmaps and words
    const parts = [];
    let done = 0;
    for (const sentence of this.#standing) {
      const drafted = own.find((it) => it.wording === sentence.wording);
      const shown = passage(this.answer, drafted ?? sentence);
      shown.dataset.basis = sentence.basis;
      shown.classList.toggle("pending", this.#isPending(sentence));
      const tick = sentence.basis === "unchecked" && this.#tick(sentence);
      parts.push(text.slice(done, sentence.at), shown, tick);
      done = sentence.at + sentence.wording.length;
    }
    return [el("p", { className: "prose" }, ...parts, text.slice(done)), this.#foot()];
  }

  editor() {
    const { abstained, answer } = this.answer;
    const guess = abstained && this.chip(`Best guess: ${answer}`, () => this.typed(answer));
    const restore = answer && this.restoreChip();
    return [this.field(this.text, 6), el("div", { className: "chips" }, guess, restore)];
  }

  get #unconfirmed() {
    return this.#standing.filter((it) => !this.#confirmed.has(it.wording));
  }

  #isPending({ basis, wording }) {
    return basis === "unchecked" && !this.#confirmed.has(wording);
  }

  #tick({ wording }) {
    const ariaPressed = this.#confirmed.has(wording);
    const properties = { className: "tick", ariaLabel: `Confirm: ${wording}`, ariaPressed };
    return button("", (event) => this.#confirm([wording], !ariaPressed, event), properties);
  }

  #foot() {
    const wordings = this.#standing.map((it) => it.wording);
    const pending = this.pending.length;
    const them = pending > 1 ? `${pending} dashed sentences` : "1 dashed sentence";
    const note = hint(pending > 0 && `Yours to confirm: ${them}, not checked.`);
    const open = this.#unconfirmed.length > 0;
    const label = open ? "Confirm all" : "Unconfirm all";
    const properties = { className: "chip", ariaLabel: `${label}: ${this.title}` };
    const all = button(label, (event) => this.#confirm(wordings, open, event), properties);
    return el("div", { className: "row" }, note, this.undoButton(), wordings.length > 0 && all);
  }

  #confirm(wordings, confirmed, { target }) {
    const buttons = () => [...this.body.querySelectorAll("button")];
    const place = buttons().indexOf(target);
    this.confirm(wordings, confirmed);
    buttons()[place].focus();
  }
}
