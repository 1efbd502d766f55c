// The study beside its earlier one, and where in it the model found whatever is selected.

import { $, el } from "./dom.js";
import { peak, placeOf } from "./heatmap.js";
import { Pane } from "./pane.js";

let windows = {}; // a CT's, by name: [centre, width]
let marked = []; // answers whose slices the scroll bar marks
let chosen = { subject: "", slices: [] };
let apart = null; // while the two scroll together: how far the earlier study's offset is ahead

const look = () => ({
  window: windows[$("window").value],
  opacity: $("overlay").checked ? $("opacity").value / 100 : 0,
});
const current = new Pane("", look, moved);
const earlier = new Pane("earlier-", look, moved);
const panes = [current, earlier];

// `images` has `stills` and `series`. With none, the viewer is emptied.
export function showImages(images, named = {}) {
  [windows, marked, chosen] = [named, [], { subject: "", slices: [] }];
  const option = ([name, [centre, width]]) =>
    el("option", { value: name }, `${name.replace("-", " ")} (${centre} / ${width})`);
  const own = el("option", { value: "" }, "the file’s own");
  $("window").replaceChildren(own, ...Object.entries(named).map(option));
  earlier.open();
  current.open(images);
  showRead([]);
}

export const showEarlierImages = (images) => earlier.open(images);

export const scrollByKey = (event) => current.scroller.press(event);

// `series` is a reply's.
export function showRead(series) {
  current.setRead(series);
  const partly = current.all.flatMap(({ number, length, size, name }, _, all) => {
    const read = series[number]?.read.length ?? length;
    const which = all.length > 1 ? ` of ${name.toLowerCase()}` : "";
    return read < length ? [`${read.toLocaleString("en")} of ${size}${which}`] : [];
  });
  $("frames").hidden = !partly.length;
  $("frames").textContent = partly.length ? `The model read only ${partly.join(", ")}.` : "";
}

// Each answer has a `title`, its finding's `name`, its `slices` and its `heatmaps`.
export function showMarks(answers) {
  marked = answers;
  mark();
}

// Turns to the slice or picture that mattered most. With no arguments, it clears the selection.
export function showEvidence({ heatmaps = [], slices = [], stated = [] } = {}, subject = "") {
  // A rewritten sentence has none of its own, and takes that of the finding that it states.
  const lender = !slices.length && marked.find((it) => stated.includes(it.name));
  if (lender) [slices, heatmaps] = [lender.slices, heatmaps.length ? heatmaps : lender.heatmaps];
  [chosen, current.heatmaps] = [{ subject, slices }, heatmaps];
  const [hottest] = heatmaps.toSorted((a, b) => peak(b).value - peak(a).value);
  if (hottest) $("overlay").checked = true;
  mark();
  if (slices.length) current.goTo(slices[0].series, slices[0].index);
  else if (hottest) current.goTo(hottest.series, hottest.index);
  else current.paint(), showCaption();
}

function mark() {
  const marks = new Map();
  const at = ({ series, index }) => {
    const key = `${series} ${index}`;
    if (!marks.has(key)) marks.set(key, { series, index, titles: [], chosen: false });
    return marks.get(key);
  };
  for (const { title, slices } of marked) for (const slice of slices) at(slice).titles.push(title);
  for (const slice of chosen.slices) at(slice).chosen = true;
  current.mark([...marks.values()]);
}

function moved(pane) {
  const volumes = panes.every((it) => it.series && !it.series.isClip);
  const alike = volumes && current.series.measured === earlier.series.measured;
  $("window-row").hidden = !panes.some((it) => it.series?.hounsfield);
  $("together-row").hidden = !alike;
  if (apart?.series.some((series, at) => series !== panes[at].series)) apart = null;
  $("together").checked = Boolean(apart);
  if (apart && !apart.following) follow(pane);
  if (pane === current) showCaption();
}

function follow(leader) {
  const [other, by] = leader === current ? [earlier, apart.by] : [current, -apart.by];
  apart.following = true;
  other.scroller.go(other.series.placeOfOffset(offsetOf(leader) + by));
  apart.following = false;
}

const offsetOf = ({ series }) => series.offsetAt(series.place);

function showCaption() {
  const parts = chosen.subject
    ? [el("q", {}, chosen.subject), ` ${evidenceInView()}`]
    : ["Select a sentence or an answer to see where the model looked."];
  // It is read aloud when it changes, which must not be at every slice.
  const text = parts.map((part) => part.textContent ?? part).join("");
  if ($("caption").textContent !== text) $("caption").replaceChildren(...parts);
}

function evidenceInView() {
  const { series, heatmap } = current;
  const top = heatmap && peak(heatmap);
  if (top?.value) return `Strongest at the ${placeOf(top)} of the picture.`;
  const [best] = chosen.slices;
  const home = current.all[best?.series];
  if (!home) return series ? `No heatmap on this ${series.unit}.` : "No region of this image stands out.";
  const which = home === series ? "" : ` of ${home.name.toLowerCase()}`;
  return `Strongest on ${home.unit} ${(best.index + 1).toLocaleString("en")}${which}.`;
}

// In one column the viewer stays in sight, so focus must not land beneath it.
new ResizeObserver(([{ target }]) => {
  document.documentElement.style.setProperty("--viewer", `${target.offsetHeight}px`);
}).observe(document.querySelector(".viewer"));

$("overlay").onchange = $("opacity").oninput = () => current.paint();
$("window").onchange = () => panes.forEach((pane) => pane.paint());
// From where the reader has put each, since two scans seldom start at the same level.
$("together").onchange = () => {
  const series = panes.map((pane) => pane.series);
  apart = $("together").checked ? { series, by: offsetOf(earlier) - offsetOf(current) } : null;
};
