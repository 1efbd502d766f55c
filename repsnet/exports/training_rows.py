"""What a reader wrote or confirmed in a report, as a zipped folder that `repsnet ingest` reads."""

import io
import json
import zipfile
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime

from repsnet.errors import RepsNetError
from repsnet.exports.content import ExportContent, ExportLine
from repsnet.exports.statuses import YES_OR_NO
from repsnet.exports.study_identity import StudyIdentity
from repsnet.exports.text import as_text
from repsnet.exports.training_images import image_files
from repsnet.imaging.study import StudyImages
from repsnet.inference.contradictions import contradictions
from repsnet.inference.replies import Answer
from repsnet.models.task import Task
from repsnet.text.answers import normalise_question
from repsnet.text.sentences import join_sentences

_READERS = ("confirmed", "given", "edited")  # the statuses of lines that a reader stands behind


def as_rows(
    content: ExportContent,
    task: Task,
    study: StudyIdentity,
    now: datetime,
    images: StudyImages | None,
    folder: str,
    most_pixels: float,
) -> bytes:
    """A zip of images and JSON Lines. A CSV cell cannot be both spreadsheet-safe and lossless."""
    if not images:
        raise RepsNetError("image: none was given. Training rows need the study's images.")
    if not (lines := _training_lines(content.lines)):
        raise RepsNetError(
            "report: it holds nothing that a reader wrote or confirmed, and a model must not "
            "learn its own words. Correct or confirm an answer or the text."
        )
    answers = [
        Answer(question=it.question, answer=it.text, confidence=1, kind=it.kind) for it in lines
    ]
    if contradiction := next(contradictions(answers, task), None):
        raise RepsNetError(f"report: {contradiction} Settle that before a model learns from it.")
    zipped = io.BytesIO()
    with zipfile.ZipFile(zipped, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        named: dict[str, str] = {}  # by path
        for name, path, data in image_files(images, most_pixels):
            if path not in named:
                named[path] = name
                archive.writestr(f"{folder}/{path}", data)
        columns = _study_columns(content, study, list(dict.fromkeys(named.values())))
        rows = [json.dumps(columns | _answer_columns(line), ensure_ascii=False) for line in lines]
        archive.writestr(f"{folder}/rows.jsonl", "".join(f"{row}\n" for row in rows))
        archive.writestr(f"{folder}/report.txt", as_text(content, study, now))
    return zipped.getvalue()


def _training_lines(lines: Sequence[ExportLine]) -> list[ExportLine]:
    """The reader's lines, cut to the reader's part; one for each question, an edit first."""
    own = [line for line in lines if line.status in _READERS]
    own.sort(key=lambda line: line.status != "edited")
    settled = {
        line.finding.name for line in own if line.finding and line.finding.status in YES_OR_NO
    }
    chosen: dict[str, ExportLine] = {}
    for line in own:
        if text := _readers_part(line, settled):
            chosen.setdefault(normalise_question(line.question), replace(line, text=text))
    return list(chosen.values())


def _readers_part(line: ExportLine, settled: set[str]) -> str:
    """The reader's part of a line. Deciding a finding (`settled`) confirms its sentences."""
    if line.finding:
        return YES_OR_NO.get(line.finding.status, "")
    kept = []
    for sentence in line.sentences:
        stated = set(sentence.findings) if sentence.basis == "finding" else set()
        if sentence.confirmed or (stated and stated <= settled):
            kept.append(line.text[sentence.start : sentence.end])
        elif stated:  # left out, it would teach that the study has no such finding
            raise RepsNetError(
                f'report: "{line.title}" states a finding that only the model vouches for '
                f"({', '.join(sorted(stated - settled))}). Mark it present or absent, or confirm "
                "the text."
            )
    return line.text if len(kept) == len(line.sentences) else join_sentences(kept)


def _study_columns(
    content: ExportContent, study: StudyIdentity, paths: list[str]
) -> dict[str, object]:
    known = {"patient_id": study.tag("PatientID"), "context": content.context}
    return {
        "image": paths,
        "split": "train",  # a reader who starts from a model's draft is no fair test of it
        **{column: value for column, value in known.items() if value},
        "metadata": {"drafted_by": " ".join(content.models)},
    }


def _answer_columns(line: ExportLine) -> dict[str, object]:
    return {
        "question": line.question,
        "answer": line.text,
        "kind": line.kind,
        "category": line.status,
    }
