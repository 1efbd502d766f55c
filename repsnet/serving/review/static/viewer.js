// The study's pictures, with the heatmap of whatever is selected.

import { $, button, el } from "./dom.js";

const GRAIN = 256; // pixels a side of the smoothed heatmap
const COLOURS = [[120, 28, 109], [207, 68, 70], [251, 155, 6], [252, 240, 140]];

let pictures = [];
let heatmaps = [];
let subject = "";
let current = 0;

export async function loadPictures(sent) {
  // Not draggable: a thumbnail that is let go over the page would open as a new study.
  const images = sent.map((png) =>
    el("img", { src: `data:image/png;base64,${png}`, alt: "", draggable: false }),
  );
  await Promise.all(images.map((image) => image.decode()));
  return images;
}

export function showPictures(images) {
  [pictures, heatmaps, subject] = [images, [], ""];
  const thumbs = images.map((image, at) =>
    button(image, () => show(at), { className: "thumb", ariaLabel: `Image ${at + 1}` }),
  );
  $("thumbs").replaceChildren(...(images.length > 1 ? thumbs : []));
  show(0);
}

// Turns to the picture that mattered most. With no arguments, it clears the heatmap.
export function showHeatmaps(maps = [], text = "") {
  [heatmaps, subject] = [maps, text];
  const [strongest] = maps.toSorted((a, b) => peak(b).value - peak(a).value);
  if (strongest) $("overlay").checked = true;
  show(strongest?.image ?? current);
}

function show(at) {
  current = at;
  const image = pictures[at];
  const heatmap = heatmaps.find((map) => map.image === at);
  if (!image) {
    $("picture").width = 0; // which erases it
    return $("caption").replaceChildren();
  }
  const canvas = $("picture");
  [canvas.width, canvas.height] = [image.naturalWidth, image.naturalHeight];
  const context = canvas.getContext("2d");
  context.drawImage(image, 0, 0);
  if (heatmap && $("overlay").checked) {
    context.globalAlpha = $("opacity").value / 100;
    context.drawImage(coloured(heatmap.rows), 0, 0, canvas.width, canvas.height);
  }
  canvas.ariaLabel = `Image ${at + 1} of ${pictures.length}`;
  $("caption").replaceChildren(...caption(heatmap));
  for (const [place, thumb] of [...$("thumbs").children].entries()) {
    thumb.ariaPressed = place === at;
  }
}

function caption(heatmap) {
  if (!subject) return ["Select a sentence or an answer to see where the model looked."];
  const quoted = el("q", {}, subject);
  const top = heatmap && peak(heatmap);
  if (!top?.value) return [quoted, " No region of this image stands out."];
  const third = (share, names) => names[Math.floor(share * 3)];
  const where = [third(top.y, ["top", "", "bottom"]), third(top.x, ["left", "", "right"])];
  return [quoted, ` Strongest at the ${where.join(" ").trim() || "centre"} of the picture.`];
}

function peak({ rows }) {
  let top = { value: 0 };
  for (const [y, row] of rows.entries()) {
    for (const [x, value] of row.entries()) {
      if (value > top.value) top = { value, x: (x + 0.5) / row.length, y: (y + 0.5) / rows.length };
    }
  }
  return top;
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

$("overlay").onchange = $("opacity").oninput = () => show(current);
