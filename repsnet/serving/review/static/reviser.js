// Keeps a report's text in line with the reader's answers, and its warnings with both.

import { form, json, withReport } from "./api.js";
import { $, Refusal } from "./dom.js";
import { showWarnings } from "./sheet.js";

const TYPING_PAUSE = 300; // milliseconds

// Text is never replaced under the reader's cursor: its rewrite waits for the editor to be left.
const typing = () => document.activeElement?.matches(".section textarea");

export class Reviser {
  #latest = new AbortController();
  #running = Promise.resolve();
  #stale = false; // an answer has changed, and the text has not followed yet
  #failures = { text: null, warnings: null };

  // `study` has `toRewrite()`, `follow(report)`, `toJSON()` and `signal`.
  constructor(study) {
    this.study = study;
  }

  // Aborts whatever is on its way, so a reply is only ever applied to the state that asked for it.
  changed(answers) {
    this.stop();
    this.#stale ||= answers;
    this.#running = this.#revise((this.#latest = new AbortController()).signal);
  }

  resume() {
    if (this.#stale && !this.study.signal.aborted) this.changed(true);
  }

  stop() {
    this.#latest.abort();
  }

  async settled() {
    for (let seen; seen !== this.#running; ) await (seen = this.#running);
  }

  async #revise(signal) {
    const pause = document.activeElement?.matches("textarea, #context") ? TYPING_PAUSE : 0;
    await new Promise((resolve) => setTimeout(resolve, pause));
    if (!signal.aborted && this.#stale && !typing()) await this.#rewrite(signal);
    if (!signal.aborted) await this.#check(signal);
  }

  async #rewrite(signal) {
    const draft = this.study.toRewrite();
    $("texts").ariaBusy = Boolean(draft);
    try {
      const report = draft && (await json("rewrite", withReport(form([]), draft), signal));
      if (typing()) return;
      if (report) this.study.follow(report);
      this.#stale = false;
      this.#report("text", null);
    } catch (error) {
      if (signal.aborted) return;
      if (error instanceof Refusal) this.#stale = false;
      this.#report("text", error);
    } finally {
      $("texts").ariaBusy = false;
    }
  }

  async #check(signal) {
    const report = this.study.toJSON();
    if (!report.sections.length) return showWarnings([]);
    try {
      showWarnings((await json("check", withReport(form([]), report), signal)).warnings);
      this.#report("warnings", null);
    } catch (error) {
      if (!signal.aborted) this.#report("warnings", error);
    }
  }

  #report(part, failure) {
    this.#failures[part] = failure;
    const { text, warnings } = this.#failures;
    const error = text ?? warnings;
    $("unrevised").hidden = !error;
    if (!error) return;
    const effect = text ? "The text has not followed your answers." : "The warnings may be old.";
    $("unrevised-text").textContent = `${effect} ${error.message}`;
    $("revise").hidden = error instanceof Refusal;
    $("revise").onclick = () => this.changed(false);
  }
}
