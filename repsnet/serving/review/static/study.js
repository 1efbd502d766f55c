// One study on the desk. Closing it aborts its requests, so a late reply is never shown.

import { download, form, json, withReport } from "./api.js";
import { $, announce, clearProblem, confirmed, showProblem } from "./dom.js";
import { FollowUps } from "./followups.js";
import { showCompared } from "./pair.js";
import { Reviser } from "./reviser.js";
import { arrange, newSection, showSections, showWarnings } from "./sheet.js";
import { DEGRADED, findSimilar, setSimilar } from "./similar.js";
import { showMarks, showRead } from "./viewer.js";

const UNREAD = "The context was changed after the model answered, so the model has not read it.";
const OUTDATED = "The earlier study was changed after the model answered. Draft again.";

export class Study {
  context = "";
  earlier = null; // the one that the reader gave: its `files` and `report`, and `close()`
  followUps = new FollowUps(this);
  reviser = new Reviser(this);
  exporting = null; // resolves to whether the export succeeded
  #open = new AbortController();
  #drafting = new AbortController();
  #template = null;
  #report = null;
  #sections = [];
  #changes = 0;
  #saved = { changes: 0, note: "" };

  // The others are the replies of /v1/pictures and /v1/model.
  constructor(files, { study: digest, dicom }, service) {
    Object.assign(this, { files, digest, dicom, service, signal: this.#open.signal });
    this.#setDrafting(false);
  }

  // Nothing of the study stays on the page.
  close() {
    this.#open.abort();
    this.#drafting.abort();
    this.earlier?.close();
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

  // What the model is asked with, beside the images. Each answer keeps it as its `source`.
  get inputs() {
    return { context: this.context, earlier: this.earlier };
  }

  form(fields) {
    const { files: earlier, report: earlier_report } = this.earlier ?? {};
    return form(this.files, { ...fields, context: this.context, earlier, earlier_report });
  }

  compareWith(earlier) {
    this.earlier?.close();
    this.earlier = earlier;
    if (this.#included.length) this.#revise(false);
    if (this.#template) this.draft(this.#template);
  }

  // The reader did something. `answers` says whether the text must follow.
  changed(answers) {
    this.#changes++;
    this.#revise(answers);
  }

  #revise(answers) {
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
    if (sources.some((source) => source.earlier !== this.earlier)) warnings.add(OUTDATED);
    const { template = "", series, compared } = this.#report ?? {};
    const draft = { model: sources[0]?.model, template, study: this.digest, series, compared };
    return { ...draft, sections, warnings: [...warnings], degraded };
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
    const { inputs } = this;
    this.#template = template;
    clearProblem();
    this.#setDrafting(true);
    try {
      const body = this.form({ template, heatmaps: this.service.heatmaps });
      const report = { ...(await json("report", body, signal)), ...inputs };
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
    showRead(report.series ?? []);
    showCompared(Boolean(report.compared));
    const { warnings } = this.toJSON();
    showWarnings(warnings);
    announce(`The draft is ready. Warnings: ${warnings.length}.`);
    if (this.#changes) this.changed(sections.some((section) => section.changed));
    else this.reviser.stop(); // a check of the last draft may be on its way
    this.#refresh();
    this.findSimilar(report.sections.find((it) => it.answer.kind === "open")?.answer.question);
  }

  findSimilar(question) {
    if (this.service.evidence) findSimilar(this.files, question, this.#drafting.signal);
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
      const report = JSON.parse(JSON.stringify(this));
      this.#sections.forEach(({ answer }, at) => (report.sections[at].answer.slices = answer.slices));
      const body = withReport(form(this.files, { format, context: this.context }), report);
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
    showMarks(keyAnswers(this.#sections));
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

// The findings that stand or, in a report without findings, the closed answers that do.
function keyAnswers(sections) {
  const findings = sections.filter((section) => section.answer.finding);
  return (findings.length ? findings : sections)
    .filter((section) => section.marked && section.answer.slices?.length)
    .map(({ marked, answer }) => ({ ...answer, title: marked, name: answer.finding?.name }));
}

// Hands the reader's work to a new draft's sections. Returns whether any of it has no place there.
export function carryOver(old, sections) {
  const left = new Set(old.filter((section) => section.changed));
  for (const section of sections) {
    const alike = (it) => it.constructor === section.constructor;
    const same = [...left].find((it) => alike(it) && it.answer.question === section.answer.question);
    if (!left.delete(same)) continue;
    section.adopt(same);
    section.show();
  }
  return left.size > 0;
}
