// The service's API. Paths are relative, so that the page also works under a proxy's prefix.

import { $, Refusal, confirmed, el } from "./dom.js";

const TRIES = 4;
const LONGEST_WAIT = 15; // seconds

let key = ""; // in memory only: the next reader at this workstation must not inherit it

// A field that is a list holds files.
export function form(files, fields = {}) {
  const body = new FormData();
  for (const [name, value] of Object.entries({ image: files, ...fields })) {
    for (const part of [value].flat()) if (part) body.append(name, part);
  }
  return body;
}

// As a file: a form's text fields are limited to a megabyte.
export function withReport(body, report) {
  body.append("report", new Blob([JSON.stringify(report)]));
  return body;
}

// `body` is a form, or JSON as text. An error has the reply's `status`, if there was a reply.
export async function request(path, body, signal) {
  for (let tries = 1; ; ) {
    const sent = key;
    const headers = sent ? { Authorization: `Bearer ${sent}` } : {};
    if (typeof body === "string") headers["Content-Type"] = "application/json";
    const method = body ? "POST" : "GET";
    const response = await online(fetch(`v1/${path}`, { method, body, headers, signal }));
    if (response.ok) return response;
    if (response.status === 401 && $("key-dialog")) {
      if (key === sent) await askForKey(Boolean(sent));
    } else if (response.status === 503 && tries++ < TRIES) {
      await wait(Number(response.headers.get("Retry-After")) || 1);
    } else {
      const message = await explain(response);
      signal?.throwIfAborted();
      const Kind = [409, 413, 422].includes(response.status) ? Refusal : Error;
      throw Object.assign(new Kind(message), { status: response.status });
    }
  }
}

export async function json(path, body, signal) {
  const reply = await online((await request(path, body, signal)).json());
  signal?.throwIfAborted(); // a reply that was already here is as stale as one on its way
  return reply;
}

// Has the browser save the reply as a file, and resolves to its name.
export async function download(path, body) {
  const response = await request(path, body);
  const name = response.headers.get("Content-Disposition").match(/filename="(.+)"/)[1];
  const href = URL.createObjectURL(await response.blob());
  el("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
  return name;
}

// Calls `onText` with each piece of the answer, and resolves to the whole reply.
export async function stream(body, signal, onText) {
  let event = "";
  for await (const line of linesOf(await request("stream", body, signal), signal)) {
    if (line.startsWith("event:")) event = line.slice(6).trim();
    if (!line.startsWith("data:")) continue;
    const data = JSON.parse(line.slice(5));
    if (event === "error") throw new Error(data.detail);
    if (event === "reply") return data;
    if (event === "text") onText(data.text);
  }
  throw new Error("The answer was cut off. Ask again.");
}

// A reply's whole lines, as they come.
export async function* linesOf(response, signal) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = ""; ; ) {
    const { done, value } = await online(reader.read());
    signal.throwIfAborted();
    if (done) return;
    const lines = value.split("\n");
    lines[0] = rest + lines[0];
    rest = lines.pop();
    yield* lines;
  }
}

async function online(pending) {
  try {
    return await pending;
  } catch (error) {
    if (error.name === "AbortError") throw error;
    throw new Error("The service did not answer. Check that it is running.", { cause: error });
  }
}

async function askForKey(refused) {
  $("key-note").textContent = refused
    ? "The service refused that key. Enter it again."
    : "This service needs its API key. The page forgets it when you close or reload it.";
  if (!$("key-dialog").open) $("key").value = "";
  if (!(await confirmed($("key-dialog")))) throw new Error("This service needs its API key.");
  key = $("key").value.trim();
}

async function wait(seconds) {
  const delay = Math.min(seconds, LONGEST_WAIT) * 1000;
  $("busy").textContent = "The service is busy. Trying again…";
  await new Promise((resolve) => setTimeout(resolve, delay));
  $("busy").textContent = "";
}

async function explain(response) {
  if (response.status === 503) return "The service is busy. Try again in a moment.";
  const { detail } = await response.json().catch(() => ({}));
  if (typeof detail === "string") return detail;
  if (response.status === 413) return "The files are too large for this service.";
  return `The service failed (HTTP ${response.status}).`;
}
