// Connects the page's controls.

import { $, clearProblem, onSubmit, showProblem } from "./dom.js";
import { askForEarlier } from "./earlier.js";
import { dropped, onChosen } from "./files.js";
import { describeService } from "./header.js";
import { goBack, open, showOptions, study } from "./opening.js";

onSubmit("options", () => {
  const template = ($("template").dataset.used = $("template").value);
  if (template) study.draft(template);
});
onSubmit("ask", () => {
  const question = $("question").value.trim();
  $("question").value = "";
  if (question) study.followUps.ask(question);
});
onSubmit("export", () => study.export($("format").value));

$("context").oninput = () => {
  study.context = $("context").value.trim().toWellFormed();
  study.changed(false);
};
$("sheet").addEventListener("focusout", (event) => {
  if (event.target.matches("textarea")) study?.reviser.resume();
});
$("show-options").onclick = () => {
  showOptions($("options").hidden);
  $("context").focus();
};
$("back").onclick = () => (clearProblem(), goBack());
$("choose").onclick = $("open").onclick = () => $("files").click();
$("choose-folder").onclick = $("open-folder").onclick = () => $("folder").click();
onChosen($("files"), open);
onChosen($("folder"), open);
$("give-earlier").onclick = () => askForEarlier(study);

const hasFiles = (event) => event.dataTransfer.types.includes("Files");
const showDragging = (dragging) => document.body.classList.toggle("dragging", dragging);
document.ondragover = (event) => {
  if (!hasFiles(event)) return;
  event.preventDefault();
  showDragging(true);
};
document.ondragleave = (event) => {
  if (!event.relatedTarget) showDragging(false);
};
document.ondrop = (event) => {
  if (!hasFiles(event)) return;
  event.preventDefault();
  showDragging(false);
  const files = dropped(event.dataTransfer);
  // Only the dialog takes an earlier study: a drop anywhere else may be the next patient.
  if (!$("earlier-dialog").open) return open(files);
  files.then((found) => $("earlier-dialog").open && askForEarlier(study, found));
};
window.addEventListener("beforeunload", (event) => {
  if (study?.unsaved || study?.exporting) event.preventDefault();
});

const start = () => describeService().catch((error) => showProblem(error, start));
start();
