// Questions that the reader asks after the draft. An answer joins the report only when it is added.

import { stream } from "./api.js";
import { $, announce, button, el } from "./dom.js";
import { newSection } from "./sheet.js";
import { showRead } from "./viewer.js";

export class FollowUps {
  #answered = [];

  // `study` has `form(fields)`, `inputs`, `service`, `signal`, `draftWarnings` and `changed()`.
  constructor(study) {
    this.study = study;
  }

  // In the order in which they were asked, whichever was answered first.
  get included() {
    const order = (section) => [...$("asked").children].indexOf(section.element);
    return this.#answered.filter((it) => it.included).sort((a, b) => order(a) - order(b));
  }

  async ask(question) {
    const { inputs, service, signal } = this.study;
    const text = el("p", { className: "prose streaming" });
    const heading = el("div", { className: "title" }, el("h3", {}, question));
    const body = el("div", { className: "body" }, text);
    const slot = el("article", { className: "section open", ariaBusy: true }, heading, body);
    $("asked-title").hidden = false;
    $("asked").append(slot);
    slot.scrollIntoView({ block: "nearest" });
    this.study.changed(false);
    try {
      const sent = this.study.form({ question, heatmaps: service.heatmaps });
      const reply = await stream(sent, signal, (more) => text.append(more));
      showRead(reply.series);
      const [answer] = reply.answers;
      const onChange = () => this.study.changed(false);
      const section = newSection(question, answer, { ...reply, ...inputs }, onChange);
      section.included = false;
      section.element.append(this.#footOf(section));
      slot.replaceWith(section.element);
      section.element.scrollIntoView({ block: "nearest" });
      this.#answered.push(section);
      const said = answer.abstained ? "The model is too unsure." : answer.answer;
      announce(answer.finding?.status ?? said);
      this.study.changed(false);
    } catch (error) {
      const instead = (then) => () => (slot.remove(), $("question").focus(), then?.());
      const choices = [button("Ask again", instead(() => this.ask(question)))];
      choices.push(button("Remove", instead()));
      slot.ariaBusy = false;
      body.replaceChildren(el("p", { className: "failed", role: "alert" }, error.message), ...choices);
    }
  }

  #footOf(section) {
    const box = el("input", { type: "checkbox", ariaLabel: `In the report: ${section.title}` });
    box.onchange = () => ((section.included = box.checked), this.study.changed(false));
    const news = section.source.warnings.filter((text) => !this.study.draftWarnings.includes(text));
    return el(
      "div",
      { className: "extra" },
      el("ul", { className: "warnings" }, ...news.map((text) => el("li", {}, text))),
      el("label", { className: "switch" }, box, "In the report"),
    );
  }
}
