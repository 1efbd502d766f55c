// Fetches what the viewer shows of a study: its still images at once, its slices as they come.

import { form, linesOf, request } from "./api.js";
import { el } from "./dom.js";
import { Series } from "./series.js";

const BLOCK = 32; // slices

// `sent` is the reply of /v1/pictures. The service keeps nothing, so one request brings all slices.
export async function uploadedImages(sent, files, signal) {
  const load = oneAtATime(async () => {
    if (series.every((it) => nearestMissing(it) < 0)) return;
    try {
      await receive(await request("slices", form(files), signal), series, signal);
      throw cutOff(); // which only a series that lacks a slice takes up
    } catch (error) {
      for (const one of series) one.fail(error);
    }
  });
  const series = sent.series.map((it, number) => new Series(it, number, load));
  return { stills: await stillsOf(sent), series };
}

// A worklist's slices come from `path` in blocks, those nearest to the reader first.
export async function storedImages(sent, path, signal) {
  const load = async (one) => {
    try {
      for (let place; (place = nearestMissing(one)) >= 0; ) {
        const count = one.isClip ? one.last + 1 : BLOCK; // each request reads a clip from its start
        const block = `series=${one.number}&start=${place - (place % count)}&count=${count}`;
        await receive(await request(`${path}&${block}`, undefined, signal), series, signal);
        if (!one.has(place)) throw cutOff();
      }
    } catch (error) {
      one.fail(error);
    }
  };
  const series = sent.series.map((it, at) => new Series(it, at, oneAtATime(() => load(series[at]))));
  return { stills: await stillsOf(sent), series };
}

const cutOff = () => new Error("The series was cut off on its way.");

async function stillsOf({ pictures }) {
  // Not draggable: a thumbnail that is let go over the page would open as a new study.
  const images = pictures.map((png) =>
    el("img", { src: `data:image/png;base64,${png}`, alt: "", draggable: false }),
  );
  await Promise.all(images.map((image) => image.decode()));
  return images;
}

async function receive(response, series, signal) {
  for await (const line of linesOf(response, signal)) {
    const slice = JSON.parse(line);
    if (slice.detail) throw new Error(slice.detail);
    series[slice.series].add(slice);
  }
}

function nearestMissing(series) {
  for (let away = 0; away <= series.last; away++) {
    for (const place of [series.place + away, series.place - away]) {
      if (place >= 0 && place <= series.last && !series.has(place)) return place;
    }
  }
  return -1;
}

function oneAtATime(work) {
  let running = null;
  return () => (running ??= work().finally(() => (running = null)));
}
