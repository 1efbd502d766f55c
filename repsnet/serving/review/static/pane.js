// One study in the viewer: the still image or the slice in view, under its heatmap.

import { $, button } from "./dom.js";
import { overlayOf } from "./heatmap.js";
import { Scroller } from "./scroller.js";
import { Series } from "./series.js";

export class Pane {
  all = []; // its series
  heatmaps = [];
  #marks = [];
  #read = []; // for each series, the indices that the model read
  #views = []; // still images, then series
  #at = 0;
  #painting = false;
  #stale = false;

  // Its elements' ids start with `prefix`. `look()` gives the `window` and the heatmap's `opacity`.
  constructor(prefix, look, onMove) {
    const part = (name) => $(prefix + name);
    Object.assign(this, { part, look, onMove });
    this.scroller = new Scroller(part, () => this.#moved());
    part("reload").onclick = () => {
      this.series.failure = null;
      this.turnTo(this.#at);
      this.scroller.slider.focus();
    };
  }

  // The one in view, or null while that is a still image.
  get series() {
    return this.#views[this.#at] instanceof Series ? this.#views[this.#at] : null;
  }

  get heatmap() {
    const { series } = this;
    const [number, index] = series ? [series.number, series.index] : [null, this.#at];
    return this.heatmaps.find((map) => map.series === number && map.index === index);
  }

  open({ stills = [], series = [] } = {}) {
    [this.#views, this.all] = [[...stills, ...series], series];
    [this.heatmaps, this.#marks, this.#read] = [[], [], []];
    for (const one of series) {
      one.onNews = (index = one.index) => one === this.series && index === one.index && this.paint();
    }
    const thumbs = this.#views.map((view, at) => {
      const [content, properties] = stills[at]
        ? [view, { className: "thumb", ariaLabel: `Image ${at + 1}` }]
        : [`${view.name}\n${view.size}`, { className: "thumb named" }];
      return button(content, () => this.turnTo(at), properties);
    });
    this.part("thumbs").replaceChildren(...(thumbs.length > 1 ? thumbs : []));
    this.part("picture").width = 0; // which erases it
    this.turnTo(0);
  }

  turnTo(at) {
    this.#at = at;
    this.scroller.attach(this.series);
    if (!this.series?.failure) this.series?.load();
    for (const [place, thumb] of [...this.part("thumbs").children].entries()) {
      thumb.ariaPressed = place === at;
    }
    this.mark(this.#marks);
    this.#moved();
  }

  // To slice `index` of a series or, where that is null, to that still image.
  goTo(number, index) {
    if (number === null) return this.turnTo(index);
    const series = this.all[number];
    if (!series) return;
    series.place = series.placeOfIndex(index);
    this.turnTo(this.#views.indexOf(series));
  }

  mark(marks) {
    this.#marks = marks;
    const of = (view) => marks.filter((mark) => mark.series === view?.number);
    this.scroller.mark(of(this.series));
    for (const [at, thumb] of [...this.part("thumbs").children].entries()) {
      thumb.classList.toggle("marked", of(this.#views[at]).length > 0);
    }
    this.#annotate();
  }

  setRead(series) {
    this.#read = series.map((it) => new Set(it.read));
    this.#annotate();
  }

  // Slices are decoded one at a time, and those that the reader has passed meanwhile never are.
  async paint() {
    if (!this.series) return this.#draw(this.#views[this.#at], this.#describe());
    this.#stale = true;
    if (this.#painting) return;
    this.#painting = true;
    while (this.#stale && this.series) {
      this.#stale = false;
      const [{ series }, described] = [this, this.#describe()];
      const picture = await series.picture(series.place, this.look().window).catch(() => {
        series.failure = new Error("The browser could not decode it.");
      });
      if (series === this.series) this.#draw(picture, described);
      picture?.close?.();
    }
    this.#painting = false;
  }

  // Taken before a slice is decoded, so that it is never drawn under another's heatmap.
  #describe() {
    const { series, heatmap } = this;
    const stills = this.#views.length - this.all.length;
    const label = series ? `${series.name}, ${series.label()}` : `Image ${this.#at + 1} of ${stills}`;
    return { heatmap, label };
  }

  #draw(picture, { heatmap, label }) {
    const [canvas, { series }] = [this.part("picture"), this];
    const missing = series && !picture;
    const why = series?.failure ? `cannot be shown. ${series.failure.message}` : "is on its way…";
    this.part("missing").hidden = !missing;
    this.part("missing-text").textContent = missing ? `This ${series.unit} ${why}` : "";
    this.part("reload").hidden = !series?.failure;
    canvas.ariaLabel = picture ? label : "No picture";
    if (!picture) return void (canvas.width = 0);
    canvas.width = picture.naturalWidth ?? picture.width;
    canvas.height = Math.round((picture.naturalHeight ?? picture.height) * (series?.stretch ?? 1));
    const context = canvas.getContext("2d");
    context.drawImage(picture, 0, 0, canvas.width, canvas.height);
    context.globalAlpha = this.look().opacity;
    if (heatmap) context.drawImage(overlayOf(heatmap), 0, 0, canvas.width, canvas.height);
  }

  #moved() {
    this.#annotate();
    this.paint();
    this.onMove(this);
  }

  #annotate() {
    const { number, index, unit } = this.series ?? {};
    const { titles = [] } = this.#marks.find((it) => it.series === number && it.index === index) ?? {};
    const unread = this.#read[number] && !this.#read[number].has(index);
    const speaks = titles.length ? `Key ${unit}: ${titles.join(", ")}` : "";
    this.part("note").textContent = unread ? "Not read by the model" : speaks;
  }
}
