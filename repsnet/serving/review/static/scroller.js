// Moves through a series by slider, wheel and keys, plays a clip, and marks the key slices.

import { el } from "./dom.js";

const NOTCH = 40; // pixels of a touchpad's scrolling that make one slice
const STEPS = {
  ArrowDown: 1, ArrowRight: 1, PageDown: 10, End: Infinity,
  ArrowUp: -1, ArrowLeft: -1, PageUp: -10, Home: -Infinity,
};

export class Scroller {
  #series = null;
  #marked = []; // places, rising
  #playing = 0; // the animation frame that was asked for
  #rolled = 0;

  // `part(name)` is an element of the pane. `onMove` hears of each move.
  constructor(part, onMove) {
    Object.assign(this, { part, onMove, slider: part("slider") });
    this.slider.oninput = () => this.go(this.slider.valueAsNumber);
    this.slider.onkeydown = (event) => {
      if (event.key !== " " || !this.#series.isClip) return this.press(event);
      event.preventDefault();
      part("play").click();
    };
    part("play").onclick = () => (this.#playing ? this.pause() : this.#play());
    part("next-key").onclick = () =>
      this.go(this.#marked.find((place) => place > this.#series.place) ?? this.#marked[0]);
    part("picture").onclick = () => this.slider.focus({ preventScroll: true });
    part("stage").addEventListener("wheel", (event) => this.#roll(event), { passive: false });
  }

  // With null, there is nothing to scroll.
  attach(series) {
    this.pause();
    this.#series = series;
    this.part("scroller").hidden = !series;
    this.part("play").hidden = !series?.isClip;
    this.slider.max = series?.last ?? 0;
    this.#showPlace();
  }

  // Each mark has a slice's `index`, the `titles` of what it speaks for, and whether it is `chosen`.
  mark(marks) {
    const series = this.#series;
    const placed = marks.map((mark) => ({ ...mark, place: series.placeOfIndex(mark.index) }));
    const tick = ({ place, titles, chosen }) => {
      const title = [...titles, series.label(place)].join(" · ");
      const element = el("i", { title, className: chosen ? "chosen" : "" });
      element.onclick = () => this.go(place);
      element.style.left = `${(100 * place) / (series.last || 1)}%`;
      return element;
    };
    this.part("marks").replaceChildren(...placed.map(tick));
    this.#marked = placed.map((mark) => mark.place).sort((a, b) => a - b);
    this.part("next-key").hidden = !marks.length;
  }

  go(place) {
    this.pause();
    this.#move(place);
  }

  press(event) {
    const step = STEPS[event.key];
    if (!this.#series || !step || event.altKey || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    this.go(this.#series.place + step);
  }

  pause() {
    cancelAnimationFrame(this.#playing);
    this.#playing = 0;
    this.part("play").textContent = "Play";
  }

  #move(place) {
    this.#series.place = Math.min(Math.max(place, 0), this.#series.last);
    this.#showPlace();
    this.onMove();
  }

  #showPlace() {
    this.slider.value = this.#series?.place ?? 0;
    this.slider.ariaValueText = this.part("position").textContent = this.#series?.label() ?? "";
  }

  // A wheel's notch is one slice, however many pixels the system makes of it.
  #roll(event) {
    if (!this.#series || event.ctrlKey) return;
    event.preventDefault();
    this.#rolled += event.deltaMode ? Math.sign(event.deltaY) * NOTCH : event.deltaY;
    if (Math.abs(this.#rolled) < NOTCH) return;
    this.go(this.#series.place + Math.sign(this.#rolled));
    this.#rolled = 0;
  }

  // At the clip's own speed and in a loop. The clock stands while a frame has not come.
  #play() {
    const series = this.#series;
    const end = series.offsetAt(series.last) * (1 + 1 / (series.last || 1)) || 1;
    let [time, then] = [series.offsetAt(series.place), null];
    const advance = (now) => {
      const next = (time + (now - (then ?? now)) / 1000) % end;
      const place = series.placeOfOffset(next);
      then = now;
      if (series.has(place)) time = next;
      if (series.has(place) && place !== series.place) this.#move(place);
      this.#playing = requestAnimationFrame(advance);
    };
    this.#playing = requestAnimationFrame(advance);
    this.part("play").textContent = "Pause";
  }
}
