// Saves a reader's work as it changes, one request at a time, and goes on while the service is away.

import { post } from "./account.js";

const PAUSE = 500; // milliseconds between saves
const RETRY = 2000;
const PATIENCE = 20_000;

export class Saver {
  failure = null; // of the last try
  #stale = false;
  #unconfirmed = null; // sent again as it was: the service may have it, and knows it only so
  #running = null;
  #tried = () => {};
  #tries = null;
  #wake = () => {};

  // `study` has `path`, `quoted`, `version`, `signal`, `snapshot()` and `showSaved()`.
  constructor(study) {
    this.study = study;
  }

  get unsaved() {
    return this.#stale || this.#unconfirmed !== null;
  }

  // No later try could succeed: the study was changed by another, or is gone.
  get stopped() {
    return [404, 409].includes(this.failure?.status);
  }

  changed() {
    this.#stale = true;
    if (!this.stopped) this.#running ??= this.#run();
  }

  // Saves now, and resolves to whether everything is saved.
  async flush() {
    while (this.#running) {
      this.#wake();
      await (this.#tries ??= new Promise((resolve) => (this.#tried = resolve)));
      if (this.failure) break;
    }
    return !this.unsaved;
  }

  async #run() {
    for (let again = true; again; ) {
      await new Promise((resolve) => setTimeout((this.#wake = resolve), this.failure ? RETRY : PAUSE));
      again = !this.study.signal.aborted && (await this.#save());
      if (!again) this.#running = null;
      if (!this.study.signal.aborted) this.study.showSaved();
      this.#tries = null;
      this.#tried();
    }
  }

  // Resolves to whether to go on.
  async #save() {
    const { study } = this;
    if (!this.#unconfirmed) {
      this.#unconfirmed = { ...study.quoted, report: study.snapshot() };
      this.#stale = false;
    }
    try {
      const signal = AbortSignal.timeout(PATIENCE);
      study.version = (await post(`${study.path}/save`, this.#unconfirmed, signal)).version;
      this.#unconfirmed = this.failure = null;
      return this.#stale;
    } catch (error) {
      this.failure = error;
      if (![413, 422].includes(error.status)) return !this.stopped;
      const corrected = this.#stale; // the same report would be refused again
      [this.#unconfirmed, this.#stale] = [null, true];
      return corrected;
    }
  }
}
