// A heatmap's strongest place, and its colours.

import { el } from "./dom.js";

const GRAIN = 256; // pixels a side of the smoothed heatmap
const COLOURS = [[120, 28, 109], [207, 68, 70], [251, 155, 6], [252, 240, 140]];

const overlays = new WeakMap();

export function peak({ rows }) {
  let top = { value: 0 };
  for (const [y, row] of rows.entries()) {
    for (const [x, value] of row.entries()) {
      if (value > top.value) top = { value, x: (x + 0.5) / row.length, y: (y + 0.5) / rows.length };
    }
  }
  return top;
}

export function placeOf({ x, y }) {
  const third = (share, names) => names[Math.floor(share * 3)];
  const where = [third(y, ["top", "", "bottom"]), third(x, ["left", "", "right"])];
  return where.join(" ").trim() || "centre";
}

export function overlayOf(heatmap) {
  if (!overlays.has(heatmap)) overlays.set(heatmap, coloured(heatmap.rows));
  return overlays.get(heatmap);
}

// Values are smoothed before they are coloured: smoothed colours would not be on the scale.
function coloured(rows) {
  const pixels = new ImageData(GRAIN, GRAIN);
  for (let y = 0; y < GRAIN; y++) {
    const line = rows[0].map((_, x) => sample(rows.map((row) => row[x]), y));
    for (let x = 0; x < GRAIN; x++) {
      const value = sample(line, x);
      const place = value * (COLOURS.length - 1);
      const colour = [0, 1, 2].map((part) => between(COLOURS.map((c) => c[part]), place));
      const alpha = Math.min(1, Math.max(0, value - 0.1) * 1.6); // weak regions stay readable
      pixels.data.set([...colour, alpha * 255], 4 * (y * GRAIN + x));
    }
  }
  const canvas = el("canvas", { width: GRAIN, height: GRAIN });
  canvas.getContext("2d").putImageData(pixels, 0, 0);
  return canvas;
}

const sample = (cells, pixel) => between(cells, ((pixel + 0.5) * cells.length) / GRAIN - 0.5);

function between(values, place) {
  const at = Math.min(Math.max(place, 0), values.length - 1);
  const low = Math.floor(at);
  return values[low] + (values[Math.ceil(at)] - values[low]) * (at - low);
}
