// The header of the worklist's pages: where the user may go, and who is signed in.

import { json } from "./api.js";
import { button, el, showProblem } from "./dom.js";

const PLACES = [
  ["./", "Worklist"],
  ["watching", "Watching"],
  ["admin", "Administration", "administrator"],
];

export const post = (path, fields = {}, signal) => json(path, JSON.stringify(fields), signal);

// Resolves to the user, once the service has named one. `mayLeave` guards unsaved work.
export async function showAccount(mayLeave = async () => true) {
  const { user, local } = await new Promise((resolve) => {
    const ask = () => json("account").then(resolve, (error) => showProblem(error, ask));
    ask();
  });
  const links = PLACES.filter(([, , role]) => !role || user.roles.includes(role)).map(([href, name]) =>
    el("a", { href }, name),
  );
  for (const link of links) if (link.pathname === location.pathname) link.ariaCurrent = "page";
  const out = !local && button("Sign out", async () => (await mayLeave()) && signOut());
  const name = el("span", { className: "user" }, user.name);
  document.querySelector(".bar").append(el("nav", {}, ...links, name, out));
  return user;
}

async function signOut() {
  const response = await fetch("sign-out", { method: "POST" }).catch(() => null);
  if (!response?.ok) return showProblem(new Error("You are still signed in."), signOut);
  sessionStorage.clear();
  window.onbeforeunload = null; // `mayLeave` has asked
  document.querySelector("main").hidden = true; // even if the provider does not answer
  location.replace("sign-in");
}

// Back would otherwise show a page from the browser's memory, to whoever comes next.
window.addEventListener("pageshow", (event) => event.persisted && location.reload());
