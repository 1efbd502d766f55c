// Elements are built here, from text nodes only, so that nobody's text is ever read as markup.

export const $ = (id) => document.getElementById(id);

export function el(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children.filter(Boolean));
  return element;
}

export function button(text, onclick, properties = {}) {
  return el("button", { type: "button", className: "quiet", onclick, ...properties }, text);
}

export const hint = (...parts) => el("p", { className: "hint" }, ...parts);

// Rounded down, so that nothing doubtful reads as 50% and nothing short of certain as 100%.
export const percent = (share) => `${Math.floor(share * 100 + 1e-9)}%`;

export const chanceText = (share) => (share < 0.01 ? "under 1%" : percent(share));

export const day = (date) => date?.replace(/^(\d{4})(\d\d)(\d\d)$/, "$1-$2-$3");

export function announce(text) {
  $("status").textContent = text;
}

// The input is at fault, so trying it again would not help.
export class Refusal extends Error {}

export function showProblem(error, retry) {
  if (error.name === "AbortError") return;
  $("sign-in").hidden = error.status !== 401;
  $("problem").hidden = false;
  $("problem-text").textContent = error.message;
  $("retry").hidden = error instanceof Refusal;
  $("retry").onclick = () => {
    clearProblem();
    retry();
  };
}

export function clearProblem() {
  const focused = $("problem").contains(document.activeElement);
  $("problem").hidden = true;
  if (focused) $($("desk")?.hidden ? "choose" : "report-title")?.focus();
}

$("dismiss").onclick = clearProblem;

export function onSubmit(id, act) {
  $(id).onsubmit = (event) => {
    event.preventDefault();
    act();
  };
}

// Resolves to whether the dialog was confirmed. Callers that come while it is open share it.
export function confirmed(dialog) {
  if (!dialog.open) {
    dialog.returnValue = "";
    dialog.showModal();
  }
  return new Promise((resolve) => {
    dialog.addEventListener("close", () => resolve(dialog.returnValue === "yes"), { once: true });
  });
}
