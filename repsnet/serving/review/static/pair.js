// Says which of the two studies is which, and shows the earlier one's report.

import { $, day } from "./dom.js";
import { showEarlierImages } from "./viewer.js";

const DAY = 86_400_000; // milliseconds
const NARROW = matchMedia("(max-width: 720px)");

// `earlier` has `images`, `dicom`, `report` and a line of `details`; null leaves the study alone.
export function showEarlier(earlier, dicom = {}) {
  const { images, dicom: then = {}, report, details = "" } = earlier ?? {};
  $("desk").classList.toggle("pair", Boolean(images));
  $("earlier-pane").hidden = $("label").hidden = !images;
  $("date").textContent = images ? dated(dicom, then) : "";
  $("earlier-date").textContent = images ? dated(then, dicom) : "";
  $("earlier-details").textContent = $("earlier-details").title = [interval(then, dicom), details]
    .filter(Boolean)
    .join(" · ");
  $("earlier-report").hidden = !earlier;
  $("earlier-report").open = Boolean(report) && !NARROW.matches;
  $("earlier-report-date").textContent = report ? (day(then.StudyDate) ?? "") : "none";
  $("earlier-report-text").textContent = report || (earlier ? "It came without a report." : "");
  showEarlierImages(images);
  showCompared(true);
}

export function showCompared(compared) {
  $("uncompared").hidden = compared || $("earlier-report").hidden;
}

// With the time, where the day does not tell the two apart.
function dated({ StudyDate, StudyTime }, other) {
  if (!StudyDate) return "date unknown";
  const time = StudyDate === other.StudyDate && StudyTime?.match(/^(\d\d):?(\d\d)/);
  return time ? `${day(StudyDate)} ${time[1]}:${time[2]}` : day(StudyDate);
}

function interval(then, now) {
  const days = Math.round((Date.parse(day(now.StudyDate)) - Date.parse(day(then.StudyDate))) / DAY);
  if (!(days > 0)) return "";
  if (days < 60) return `${days} ${days === 1 ? "day" : "days"} before`;
  if (days < 730) return `${Math.round(days / 30.44)} months before`;
  return `${Math.round(days / 365.25)} years before`;
}
