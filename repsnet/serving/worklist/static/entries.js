// How a study is put into words, and the list's query, which the review page follows too.

import { day } from "./dom.js";

const QUERY = "repsnet-query"; // not in the URL: a search names a patient
const TIME = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "short" });

export const STATES = {
  arriving: "Arriving",
  drafted: "Drafted",
  undrafted: "No draft",
  editing: "In progress",
  signed: "Signed",
  dismissed: "Dismissed",
};

export const storedQuery = () => JSON.parse(sessionStorage.getItem(QUERY) ?? "{}");
export const storeQuery = (query) => sessionStorage.setItem(QUERY, JSON.stringify(query));

export const joined = (...parts) => parts.filter(Boolean).join(" · ");
export const counted = (count, one, many = `${one}s`) => `${count} ${count === 1 ? one : many}`;
export const when = (time) => TIME.format(new Date(time));
export const heading = (title) => (/[?:.]$/.test(title) ? title : `${title}:`);
export const statusText = ({ status, change }) => [status, change].filter(Boolean).join(", ");
export const documentName = (number) => (number ? `Addendum ${number}` : "Report");

// "Müller^Zoë" is "Müller, Zoë". After a "=" comes the same name in another script.
export function patientName({ PatientName = "" }) {
  const names = PatientName.split("=").map((name) => {
    const [family, ...given] = name.split("^");
    return [family, given.filter(Boolean).join(" ")].filter(Boolean).join(", ");
  });
  return names.filter(Boolean).join("=") || "No name";
}

export function patientDetails({ PatientID, PatientSex, PatientBirthDate }) {
  const born = PatientBirthDate && `born ${day(PatientBirthDate)}`;
  return joined(PatientID && `ID ${PatientID}`, PatientSex, born);
}

export const patient = (tags) => joined(patientName(tags), patientDetails(tags));

export const studyName = ({ tags, modalities }) =>
  joined(modalities.join("/"), tags.StudyDescription) || "Images";

export function studyDetails({ tags }) {
  const time = tags.StudyTime?.match(/^(\d\d)(\d\d)/)?.slice(1).join(":");
  const taken = [day(tags.StudyDate), time].filter(Boolean).join(" ");
  return joined(taken, tags.AccessionNumber && `acc. ${tags.AccessionNumber}`);
}

export const earlierDetails = ({ StudyDescription, AccessionNumber }) =>
  joined(StudyDescription, AccessionNumber && `acc. ${AccessionNumber}`);

export function since(time) {
  const minutes = Math.max(0, Math.floor((Date.now() - new Date(time)) / 60_000));
  if (minutes < 60) return `${minutes} min`;
  const hours = Math.floor(minutes / 60);
  return hours < 24 ? `${hours} h ${minutes % 60} min` : `${Math.floor(hours / 24)} d ${hours % 24} h`;
}
