// The files that a reader chooses or drops, folders included.

import { Refusal } from "./dom.js";

const MOST_NAMES = 16;

const isHidden = (name) => name.startsWith(".") || name === "__MACOSX";

// Images without tags are one series if they share a folder, so the service must know theirs.
const withPath = (file, path) => new File([file], path);

// A browser lists a folder in any order. "2.png" comes before "10.png", as in `predict`.
const { compare } = new Intl.Collator("en", { numeric: true });
const byName = (files) => files.toSorted((a, b) => compare(a.name, b.name));

// Calls `take` with what is chosen in a file input.
export function onChosen(input, take) {
  input.onchange = () => {
    const files = [...input.files];
    input.value = ""; // so that the same files can be chosen again
    const named = files.map((file) => withPath(file, file.webkitRelativePath || file.name));
    const shown = named.filter(({ name }) => !name.split("/").slice(1).some(isHidden));
    if (files.length) take(input.webkitdirectory ? byName(shown) : shown);
  };
}

// To be called during the drop, after which the browser hides its items.
export async function dropped({ items }) {
  const found = [...items]
    .filter((item) => item.kind === "file")
    .map((item) => {
      const entry = item.webkitGetAsEntry();
      return entry?.isDirectory ? filesIn(entry).then(byName) : item.getAsFile();
    });
  return (await Promise.all(found)).flat();
}

async function filesIn(entry) {
  if (entry.isFile) {
    const file = await new Promise((...settle) => entry.file(...settle));
    return [withPath(file, entry.fullPath.slice(1))];
  }
  const [reader, files] = [entry.createReader(), []];
  for (;;) {
    const entries = await new Promise((...settle) => reader.readEntries(...settle)); // 100 at a time
    if (!entries.length) return files;
    const shown = entries.filter((it) => !isHidden(it.name));
    files.push(...(await Promise.all(shown.map(filesIn))).flat());
  }
}

export function checkSize(files, { files: most, bytes }) {
  if (files.length > most) {
    const [these, allowed] = [files.length, most].map((it) => it.toLocaleString("en"));
    throw new Refusal(`These are ${these} files. Choose at most ${allowed}, of one study.`);
  }
  if (files.reduce((sum, file) => sum + file.size, 0) > bytes) {
    const allowed = Math.floor(bytes / 2 ** 20).toLocaleString("en");
    throw new Refusal(`The files have over ${allowed} MiB. Choose fewer.`);
  }
}

// Held in memory, so that a file that changes on disk cannot change the study under its report.
export async function held(files, signal) {
  const copies = [];
  for (const file of files) {
    const content = await file.arrayBuffer().catch(() => {
      throw new Refusal(`${file.name}: it cannot be read. Choose it again.`);
    });
    signal.throwIfAborted();
    copies.push(new File([content], file.name));
  }
  return copies;
}

export function namesOf(files) {
  if (files.length <= MOST_NAMES) return files.map((file) => file.name).join(", ");
  return `${files[0].name} and ${(files.length - 1).toLocaleString("en")} more files`;
}
