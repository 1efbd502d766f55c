// A study of the worklist on the desk: its stored draft, with the work that readers have saved.

import { post } from "./account.js";
import { $ } from "./dom.js";
import { heading, statusText } from "./entries.js";
import { Saver } from "./saver.js";
import { newSection } from "./sheet.js";
import { showFound } from "./similar.js";
import { Study, carryOver } from "./study.js";

const UNDRAFTED = {
  model: "none",
  template: "",
  warnings: [],
  sections: [
    {
      title: "Findings",
      answer: {
        question: "What are the findings?",
        answer: "",
        confidence: 0,
        kind: "open",
        words: [],
        sentences: [],
      },
    },
  ],
};

export class StoredStudy extends Study {
  saver = new Saver(this);
  #touched = false; // opening a study changes nothing, even if its text must follow a new draft

  // `opened` is the reply of /v1/studies/ID, and `reader` the id of who is signed in.
  constructor(opened, reader) {
    super([], { study: opened.images.digest || null }, {});
    const { entry, version, context } = opened;
    Object.assign(this, { opened, reader, version, context, path: `studies/${entry.id}` });
  }

  get quoted() {
    return { version: this.version, revision: this.opened.revision, reader: this.reader };
  }

  get unsaved() {
    return this.saver.unsaved;
  }

  // Saved work goes over to a newer draft, unless some of it would have no place there.
  begin() {
    const { draft, work, other_earlier } = this.opened;
    const same = Boolean(draft && work) && !other_earlier && isDraftOf(work, draft);
    let [report, sections] = this.#sectionsOf(same ? draft : (work ?? draft ?? UNDRAFTED));
    work?.sections.forEach((saved, at) => (sections[at].restore(saved), sections[at].show()));
    const newer = draft && work && !same && this.#sectionsOf(draft);
    const moved = Boolean(newer) && !carryOver(sections, newer[1]);
    if (moved) [report, sections] = newer;
    this.show(report, sections);
    if (work) this.reviser.changed(moved);
    if (!sections[0].answer.answer && !sections[0].changed) sections[0].toggle?.();
  }

  #sectionsOf(source) {
    const report = { ...source, ...this.inputs, series: this.opened.draft?.series };
    // A change that the reader named beside another study does not go over to the new draft.
    if (source === this.opened.work && source.compared && this.opened.other_earlier) report.earlier = {};
    const onChange = (answers) => this.changed(answers);
    return [report, source.sections.map((it) => newSection(it.title, it.answer, report, onChange))];
  }

  changed(answers) {
    this.#touched = true;
    this.saver.changed();
    super.changed(answers);
  }

  follow(report) {
    if (this.#touched) this.saver.changed();
    super.follow(report);
  }

  // Resolves to whether all is saved, once the text has followed the answers.
  async settled() {
    if (document.activeElement.matches(".section textarea")) document.activeElement.blur();
    this.reviser.resume(); // its last try may have failed
    await this.reviser.settled();
    return this.saver.flush();
  }

  snapshot() {
    return JSON.parse(JSON.stringify(this));
  }

  // What the reader wrote and chose, as plain text.
  get written() {
    const said = (it) => `${heading(it.title)} ${it.answer.finding ? statusText(it) : it.correction}`;
    return this.sections.filter((it) => it.correction !== null).map(said).join("\n");
  }

  searchSimilar() {
    showFound(() => post(`${this.path}/similar`, {}, this.signal), this.signal);
  }

  showSaved() {
    if (!this.saver) return; // the base class asks before this one's fields exist
    const { failure, unsaved, stopped } = this.saver;
    const said = failure ? "Not saved" : unsaved ? "Saving…" : this.#touched ? "Saved" : "";
    if ($("saved").textContent !== said) $("saved").textContent = said;
    $("saved").classList.toggle("unsaved", Boolean(failure));
    $("conflict").hidden = !failure;
    if (!failure) return;
    const text = `Your latest changes are not saved. ${explain(failure, stopped)}`;
    if ($("conflict-text").textContent !== text) $("conflict-text").textContent = text;
    $("reopen").hidden = failure.status !== 409;
    $("conflict-sign-in").hidden = failure.status !== 401;
  }
}

function explain({ status, message }, stopped) {
  if (status === 409) return `${message} What you wrote will stay beside it.`;
  if (stopped || status === 413 || status === 422) return message;
  const cause = status < 500 ? message : "The service is not answering.";
  return `${cause} Keep this page open: it goes on trying.`;
}

function isDraftOf(work, draft) {
  const answers = ({ model, study, sections }) =>
    JSON.stringify([model, study, sections.map(({ answer }) => [answer.question, answer.answer])]);
  return answers(work) === answers(draft);
}
