// One study on the desk. Closing it aborts its requests, so a late reply is never shown.

import { download, form, json, withReport } from "./api.js";
import { $, announce, clearProblem, confirmed, showProblem } from "./dom.js";
import { FollowUps } from "./followups.js";
import { Reviser } from "./reviser.js";
import { arrange, newSection, showSections, showWarnings } from "./sheet.js";
import { DEGRADED, findSimilar, setSimilar } from "./similar.js";

const UNREAD = "The context was changed after the model answered, so the model has not read it.";

export class Study {
  context = "";
  followUps = new FollowUps(this);
  reviser = new Reviser(this);
  exporting = null; // resolves to whether the export succeeded
  #open = new AbortController();
  #drafting = new AbortController();
  #report = null;
  #sections = [];
  #changes = 0;
  #saved = { changes: 0, note: "" };

  constructor(files, digest, { evidence, heatmaps }) {
    Object.assign(this, { files, digest, evidence, heatmaps, signal: this.#open.signal });
    this.#setDrafting(false);
  }

  // Nothing of the study stays on the page.
  close() {
    this.#open.abort();
    this.#drafting.abort();
    this.reviser.stop();
    showSections([]);
    showWarnings([]);
    setSimilar([], "");
    for (const id of ["asked", "saved", "status", "context-shown"]) $(id).replaceChildren();
    $("asked-title").hidden = $("unrevised").hidden = true;
  }

  get unsaved() {
    return this.#changes !== this.#saved.changes;
  }

  get draftWarnings() {
    return this.#report?.warnings ?? [];
  }

  get sections() {
    return this.#sections;
  }

  get #included() {
    return [...this.#sections, ...this.followUps.included];
  }

  // The reader did something. `answers` says whether the text must follow.
  changed(answers) {
    this.#changes++;
    arrange(this.#sections);
    this.reviser.changed(answers);
    this.#refresh();
  }

  // The report as it stands, for /v1/check and /v1/export.
  toJSON() {
    const sections = this.#included;
    const sources = sections.map((section) => section.source);
    const warnings = new Set(sources.flatMap((source) => source.warnings));
    const degraded = sources.some((source) => source.degraded);
    if (degraded && ![...warnings].some((text) => text.startsWith(DEGRADED))) warnings.add(DEGRADED);
    if (sources.some((source) => source.context !== this.context)) warnings.add(UNREAD);
    const [model, template] = [sources[0]?.model, this.#report?.template ?? ""];
    return { model, template, study: this.digest, sections, warnings: [...warnings], degraded };
  }

  // Follow-ups take no part: neither do they steer the text, nor are they rewritten.
  toRewrite() {
    if (!this.#sections.some((section) => section.answer.kind === "open")) return null;
    return { ...this.toJSON(), sections: this.#sections.map((it) => it.toRewrite?.() ?? it) };
  }

  follow(report) {
    this.#sections.forEach((section, at) => section.follow?.(report.sections[at].answer));
    arrange(this.#sections);
    announce("The text follows your answers.");
    this.#refresh();
  }

  async draft(template) {
    this.#drafting.abort();
    const { signal } = (this.#drafting = new AbortController());
    const { context } = this;
    clearProblem();
    this.#setDrafting(true);
    try {
      const body = form(this.files, { template, context, heatmaps: this.heatmaps });
      const report = { ...(await json("report", body, signal)), context };
      const onChange = (answers) => this.changed(answers);
      const sections = report.sections.map((it) => newSection(it.title, it.answer, report, onChange));
      const lost = carryOver(this.#sections, sections) && this.unsaved;
      if (!lost || (await confirmed($("discard-dialog")))) {
        signal.throwIfAborted();
        this.show(report, sections);
      }
    } catch (error) {
      showProblem(error, () => this.draft(template));
    }
    if (!signal.aborted) this.#setDrafting(false);
  }

  show(report, sections) {
    [this.#report, this.#sections, this.#saved.note] = [report, sections, ""];
    showSections(sections);
    const { warnings } = this.toJSON();
    showWarnings(warnings);
    announce(`The draft is ready. Warnings: ${warnings.length}.`);
    if (this.#changes) this.changed(sections.some((section) => section.changed));
    this.#refresh();
    this.findSimilar(report.sections.find((it) => it.answer.kind === "open")?.answer.question);
  }

  findSimilar(question) {
    if (this.evidence) findSimilar(this.files, question, this.#drafting.signal);
  }

  async export(format) {
    if (this.exporting || !this.#included.length) return;
    clearProblem();
    await (this.exporting = this.#download(format));
    this.exporting = null;
    if (!this.signal.aborted) this.#refresh();
  }

  async #download(format) {
    $("saved").textContent = "Exporting…";
    try {
      await this.reviser.settled();
      const changes = this.#changes;
      const body = withReport(form(this.files, { format, context: this.context }), this);
      this.#saved = { changes, note: `Exported ${await download("export", body)}` };
      return true;
    } catch (error) {
      showProblem(error, () => this.export(format));
      return false;
    }
  }

  // The old draft stays until the new one has come, and is not edited meanwhile.
  #setDrafting(drafting) {
    $("sections").inert = $("sections").ariaBusy = drafting;
    $("drafting").textContent = drafting ? "Drafting…" : "";
    if (drafting) $("empty").hidden = true;
    this.#refresh();
  }

  #refresh() {
    $("download").disabled = !this.#included.length;
    $("legend").hidden = !document.querySelector(".section mark");
    $("context-shown").textContent = this.context && `Context: ${this.context}`;
    if (!this.exporting) this.showSaved();
  }

  showSaved() {
    const saved = this.unsaved ? "Changes not yet exported" : this.#saved.note;
    if ($("saved").textContent !== saved) $("saved").textContent = saved;
    $("saved").classList.toggle("unsaved", this.unsaved);
  }
}

// Hands the reader's work to a new draft's sections. Returns whether any of it has no place there.
export function carryOver(earlier, sections) {
  const left = new Set(earlier.filter((section) => section.changed));
  for (const section of sections) {
    const alike = (it) => it.constructor === section.constructor;
    const same = [...left].find((it) => alike(it) && it.answer.question === section.answer.question);
    if (!left.delete(same)) continue;
    section.adopt(same);
    section.show();
  }
  return left.size > 0;
}
