// A volume or a clip. Its slices stay compressed, and one is decoded when it is looked at.

import { el } from "./dom.js";

const FRAME_RATE = 15; // of a clip that states none
const SOFT_TISSUE = [40, 400]; // for a CT that states no window

const count = (number) => number.toLocaleString("en");

// A slice's `index` is the reply's; its `place` counts those that can be shown, which may be fewer.
export class Series {
  place = 0; // where the reader is
  failure = null; // why no more slices come
  onNews = () => {}; // hears of each slice that arrives, and of a failure
  #slices = new Map();

  // `load()` asks for what is missing, unless that is on its way.
  constructor({ axis, length, positions, spacing, hounsfield }, number, load) {
    Object.assign(this, { length, positions, hounsfield, number, load });
    this.isClip = axis === "time";
    this.unit = this.isClip ? "frame" : "slice";
    this.name = `${this.isClip ? "Clip" : "Series"} ${number + 1}`;
    this.size = `${count(length)} ${this.unit}s`;
    this.last = positions.length - 1;
    this.stretch = spacing ? Math.min(Math.max(spacing[0] / spacing[1], 0.1), 10) : 1;
    this.measured = positions.every((it) => it.offset !== null);
  }

  get index() {
    return this.positions[this.place].index;
  }

  has(place) {
    return this.#slices.has(this.positions[place].index);
  }

  // Takes a line of /v1/slices.
  add({ index, picture, hounsfield, width, height, window }) {
    const content = new Blob([bytesOf(picture ?? hounsfield)]);
    this.#slices.set(index, picture ? { content } : { content, width, height, window });
    this.onNews(index);
  }

  fail(error) {
    if (this.positions.every((_, place) => this.has(place))) return;
    this.failure = error;
    this.onNews();
  }

  // Millimetres or seconds from the first slice; slices, where a volume states no distances.
  offsetAt(place) {
    const { index, offset } = this.positions[place];
    return this.measured ? offset : this.isClip ? index / FRAME_RATE : index;
  }

  placeOfIndex(index) {
    return this.#nearest((place) => this.positions[place].index - index);
  }

  placeOfOffset(offset) {
    return this.#nearest((place) => this.offsetAt(place) - offset);
  }

  #nearest(distance) {
    let best = 0;
    for (let place = 1; place <= this.last; place++) {
      if (Math.abs(distance(place)) < Math.abs(distance(best))) best = place;
    }
    return best;
  }

  label(place = this.place) {
    const { index, offset } = this.positions[place];
    const counted = `${this.unit} ${count(index + 1)} of ${count(this.length)}`;
    if (!this.measured) return counted;
    return this.isClip ? `${clock(offset)} · ${counted}` : `${counted} · ${offset.toFixed(1)} mm`;
  }

  // Something that a canvas can draw, or null until the slice has come. `window` is a CT's.
  async picture(place, window) {
    const slice = this.#slices.get(this.positions[place].index);
    if (!slice) return null;
    return slice.width ? windowed(slice, window) : createImageBitmap(slice.content);
  }
}

function clock(seconds) {
  const hundredths = Math.round(seconds * 100);
  const rest = ((hundredths % 6000) / 100).toFixed(2).padStart(5, "0");
  return `${Math.floor(hundredths / 6000)}:${rest}`;
}

function bytesOf(base64) {
  const text = atob(base64);
  const bytes = new Uint8Array(text.length);
  for (let at = 0; at < text.length; at++) bytes[at] = text.charCodeAt(at);
  return bytes;
}

// DICOM's linear window (PS3.3, C.11.2.1.2).
async function windowed({ content, width, height, window: own }, window) {
  const inflated = content.stream().pipeThrough(new DecompressionStream("deflate"));
  const values = new Int16Array(await new Response(inflated).arrayBuffer());
  const [centre, range] = window ?? own ?? SOFT_TISSUE;
  const pixels = new ImageData(width, height);
  const { data } = pixels; // which rounds and clamps
  for (let at = 0; at < values.length; at++) {
    const grey = ((values[at] - centre + 0.5) / (range - 1) + 0.5) * 255;
    data[4 * at] = data[4 * at + 1] = data[4 * at + 2] = grey;
    data[4 * at + 3] = 255;
  }
  const canvas = el("canvas", { width, height });
  canvas.getContext("2d").putImageData(pixels, 0, 0);
  return canvas;
}
