"""Which column of a table plays which role."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches

from repsnet.data.options import IngestOptions
from repsnet.data.schema import CAPTION_QUESTION, FINDINGS_QUESTION, Split
from repsnet.errors import RepsNetError

# In order of preference, and spelt as `simplified` leaves them.
_SYNONYMS = {
    "image": "image images imagepath imagepaths imagefile imagefilename imagename filename "
    "filenames filepath imgpath imgname img path file imageid",
    "answer": "answer answers caption captions report reporttext findings impression text "
    "description label",
    "question": "question questions questiontext prompt query",
    "conversation": "conversations conversatons conversation messages",  # the second is LLaVA-Med's
    "study_id": "studyid studyuid studyinstanceuid accession accessionnumber examid",
    "patient_id": "patientid patient subjectid mrn patientnumber patientno",
    "study_date": "studydatetime examdatetime studydate examdate examinationdate dateofexam "
    "dateofstudy scandate acquisitiondatetime acquisitiondate date",
    "study_time": "studytime examtime examinationtime scantime acquisitiontime",
    "split": "split subset partition set",
    "kind": "kind",
    "context": "context indication clinicalhistory history",
    "view": "view viewposition projection",
    "modality": "modality imagingmodality",
    "alternatives": "alternatives acceptedanswers",
    "answer_type": "answertype",
    "category": "category questiontype",
    "id": "exampleid qid questionid id",
    "synthetic": "synthetic",
}
_FURTHER_IMAGE = re.compile(r"(image|img)(path|file)?\d+|(frontal|lateral)(image|path|file)?")
_PATIENT = re.compile(  # where none has one of the names above
    r"(\w*(patient|subject|participant)|pat|pt|person)(id|uid|no|nr|num|number|key|code|hash|"
    r"identifier)(hash|hashed|anon|deid)?|(anon|deid|hashed|patient|metadata)?mrn|pid|empi|subject|"
    r"medicalrecord(number|no)|nhs(number|no)"
)
TIME_ROLES = ("study_date", "study_time")  # either may hold both
_METADATA_PREFIX = "metadata."
_USUAL_HEADINGS = ("findings", "impression")
_LISTED, _LONGEST_NAME = 50, 40

_TEXT_QUESTIONS = {
    "caption": CAPTION_QUESTION,
    "captions": CAPTION_QUESTION,
    "description": CAPTION_QUESTION,
    "findings": FINDINGS_QUESTION,
    "report": FINDINGS_QUESTION,
    "reporttext": FINDINGS_QUESTION,
    "impression": "What is the impression?",
}
SPLIT_NAMES: Mapping[str, Split] = {
    **dict.fromkeys(("train", "training", "trainset"), "train"),
    **dict.fromkeys(("validation", "validate", "valid", "val", "valset", "dev"), "validation"),
    **dict.fromkeys(("test", "testing", "testset"), "test"),
}


def simplified(name: str) -> str:
    """One spelling for "Patient ID", "patient_id" and "PatientID"."""
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", name).casefold())


def question_for(column: str) -> str:
    """The question that a field or a section answers."""
    words = " ".join(column.replace("_", " ").split())
    if words.endswith("?"):
        return words
    return text_question(column) or f"What is the {words if words.isupper() else words.lower()}?"


def text_question(column: str) -> str | None:
    """The question behind a column whose name says that it holds prose."""
    return _TEXT_QUESTIONS.get(simplified(column))


def header_names(options: IngestOptions) -> frozenset[str]:
    """The names by which a header row is told from the titles above it."""
    chosen = (*options.columns.values(), *options.fields, *options.sections, *options.keep)
    known = " ".join(_SYNONYMS.values()).split()
    return frozenset([*known, "image1", "frontal", "lateral", *map(simplified, chosen)])


@dataclass(frozen=True)
class Columns:
    roles: Mapping[str, str]
    images: tuple[str, ...]
    fields: tuple[str, ...]
    sections: tuple[str, ...]
    metadata: Mapping[str, str]  # the name to store -> the column
    unused: tuple[str, ...]
    headings: tuple[str, ...]  # sections that stand under headings in the answer column
    heading_names: Mapping[str, str]


def find_column(header: Sequence[str], wanted: str, table: str) -> str:
    matches = [name for name in header if name == wanted]
    matches = matches or [name for name in header if simplified(name) == simplified(wanted)]
    if len(matches) > 1:
        raise RepsNetError(f'{table}: {len(matches)} columns are called "{wanted}". Rename one.')
    if not matches:
        raise RepsNetError(f'{table}: there is no column "{wanted}". {_choices(wanted, header)}')
    return matches[0]


def match_columns(
    header: Sequence[str], options: IngestOptions, table: str, *, images: bool = True
) -> Columns:
    """Assign roles to a header's columns. Without `images`, it is a table of reports only."""
    for role in options.columns:
        if role not in _SYNONYMS:
            raise RepsNetError(f'"{role}" is not a role. {_choices(role, list(_SYNONYMS))}')
    own = {n[len(_METADATA_PREFIX) :]: n for n in header if n.lower().startswith(_METADATA_PREFIX)}
    named = _named_columns(header, options, table)
    present = {simplified(name): own.get(name, name) for name in (*own, *header)}
    for name in options.cohort_columns if images else ():
        if simplified(name) not in present:
            find_column(header, name, table)  # raises, with the nearest name
    roles = {role: named[name] for role, name in options.columns.items()}
    fields = tuple(dict.fromkeys(named[name] for name in options.fields))
    chosen = () if options.headings else options.sections
    sections = tuple(dict.fromkeys(named[name] for name in chosen))
    metadata = {name: named[name] for name in options.keep} | own

    taken = {*roles.values(), *fields, *sections}
    free = {simplified(name): name for name in header if name not in taken}
    further = [name for key, name in free.items() if images and _FURTHER_IMAGE.fullmatch(key)]
    unwanted = {"imageid"} if further else set()
    if not images:  # it may be the report's, and the files say when the study was made
        unwanted.add("date")
    if options.headings:
        unwanted.update(_SYNONYMS["question"].split())
    if sections and "question" not in free and "question" not in roles:
        unwanted.update(_SYNONYMS["answer"].split())
    for role, synonyms in _SYNONYMS.items():
        found = next((key for key in synonyms.split() if key in free.keys() - unwanted), None)
        if role in TIME_ROLES and sum(simplified(name) == found for name in header) > 1:
            continue  # nobody has asked for it, and it is not clear which is meant
        if found and role not in roles and (images or role not in ("image", "view", "modality")):
            roles[role] = find_column([n for n in header if n not in taken], found, table)
            find_column(header, roles[role], table)  # refuses two columns of one name
    for named_role, other in (TIME_ROLES, TIME_ROLES[::-1]):
        if named_role in options.columns and simplified(roles.get(other, "")) == "date":
            del roles[other]
    if "patient_id" not in roles and (patient := _patient_column(free, table)):
        roles["patient_id"] = patient
    _choose_conversation(roles, options, table)
    told = options.headings or "answer" in options.columns or "question" in roles
    if not told and simplified(roles.get("answer", "")) == "findings" and "impression" in free:
        sections = roles.pop("answer"), free["impression"]

    image_columns = [roles["image"]] if "image" in roles else []
    if "image" not in options.columns:
        image_columns += further
    missing = [] if image_columns or not images else ["image"]
    if not {"answer", "conversation"} & roles.keys() and (told or not (fields or sections)):
        missing.append("answer")
    if missing:
        raise RepsNetError(
            f"{table}: no {' and no '.join(missing)} column among: {_listed(header)}. "
            f"Name it with --column {missing[0]}=NAME."
        )
    used = {*roles.values(), *image_columns, *fields, *sections, *metadata.values()}
    used.update(present.get(simplified(name), "") for name in options.cohort_columns)
    unused = tuple(name for name in header if name not in used)
    headings = (options.sections or _USUAL_HEADINGS) if options.headings else ()
    names = options.heading_names
    return Columns(roles, tuple(image_columns), fields, sections, metadata, unused, headings, names)


def _patient_column(free: Mapping[str, str], table: str) -> str | None:
    found = [name for key, name in free.items() if _PATIENT.fullmatch(key)]
    if found[1:]:
        raise RepsNetError(
            f'{table}: "{found[0]}" or "{found[1]}" could say who the patient is. Choose with '
            f'--column "patient_id={found[0]}" or --column "patient_id={found[1]}".'
        )
    return found[0] if found else None


def _choose_conversation(roles: dict[str, str], options: IngestOptions, table: str) -> None:
    """Resolve a table with both a conversation and an answer column to one of them."""
    if "conversation" not in roles:
        return
    if "conversation" not in options.columns and ("answer" in options.columns or options.headings):
        del roles["conversation"]
    elif "conversation" in options.columns or "answer" not in roles:
        roles.pop("answer", None)
        roles.pop("question", None)
    else:
        raise RepsNetError(
            f'{table}: "{roles["conversation"]}" or "{roles["answer"]}" could hold the answers. '
            f'Choose with --column "conversation={roles["conversation"]}" or '
            f'--column "answer={roles["answer"]}".'
        )


def _named_columns(header: Sequence[str], options: IngestOptions, table: str) -> dict[str, str]:
    """The columns that flags name. All that are missing are reported together."""
    sections = () if options.headings else options.sections
    found, errors = {}, []
    for name in dict.fromkeys(
        (*options.columns.values(), *options.fields, *sections, *options.keep)
    ):
        try:
            found[name] = find_column(header, name, table)
        except RepsNetError as error:
            hint = " If it is a heading inside the report, add --headings."
            errors.append(f"{error}{hint if name in sections else ''}")
    if errors:
        raise RepsNetError("\n".join(errors))
    return found


def _listed(names: Sequence[str]) -> str:
    """Column names for a message. A long one may be a report, and is not printed."""
    shown = [name if len(name) <= _LONGEST_NAME else "(a long text)" for name in names[:_LISTED]]
    return ", ".join(shown + ["..."] * (len(names) > _LISTED))


def _choices(wanted: str, names: Sequence[str]) -> str:
    close = get_close_matches(wanted, names, n=1)
    return f'Did you mean "{close[0]}"?' if close else f"Choose from: {_listed(names)}."
