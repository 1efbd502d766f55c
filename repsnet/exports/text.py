"""A report as plain text, and as JSON."""

import json
from collections.abc import Iterator
from datetime import datetime

from repsnet.exports.content import ExportContent, ExportLine, heading_of
from repsnet.exports.signed import Signature, SignedReport
from repsnet.exports.statuses import is_notable
from repsnet.exports.study_identity import LABELS, StudyIdentity
from repsnet.imaging.limits import MOST_IMAGES

HEADING, FINAL_HEADING = "PRELIMINARY REPORT", "FINAL REPORT"

_JSON_VERSION = 2
_SHORT_DIGEST = 12


def as_text(content: ExportContent, study: StudyIdentity, now: datetime) -> str:
    blocks = [
        [HEADING, content.notice],
        [
            *(f"{LABELS[keyword]}: {value}" for keyword, value in study.identity.items()),
            *_images(study),
            *content.read,
        ],
        [f"Warning: {warning}" for warning in content.warnings],
        [f"Context: {content.context}"] if content.context else [],
    ]
    for line in content.lines:
        if not line.finding:
            parts = [line.heading, *content.said(line)]
            blocks.append([" ".join(parts)] if line.kind == "closed" else parts)
    blocks += [list(_findings(content)), content.legend]
    blocks.append(
        [
            *(f"Drafted by repsnet model {model}" for model in content.models),
            f"Exported {stamp(now)}",
        ]
    )
    return _joined(blocks)


def as_final_text(report: SignedReport) -> str:
    def signed(signature: Signature) -> str:
        signer = ", ".join(filter(None, (signature.signer, signature.organisation)))
        return f"Signed by {signer}, {stamp(signature.at)}"

    blocks = [
        [FINAL_HEADING],
        [f"{label}: {report.tags[key]}" for key, label in LABELS.items() if key in report.tags],
        [f"Context: {report.context}"] if report.context else [],
        *([heading_of(it.title), it.text] for it in report.sections if it.kind == "open"),
        report.answers,
        [f"Drafted by repsnet model {report.model}"] * bool(report.model)
        + [signed(report.signature)],
        *(["Addendum:", it.text, signed(it.signature)] for it in report.addenda),
    ]
    return _joined(blocks)


def as_final_json(report: SignedReport) -> str:
    head = {"format": "repsnet-signed-report", "status": report.status}
    return json.dumps(head | report.model_dump(mode="json"), ensure_ascii=False, indent=2) + "\n"


def _joined(blocks: list[list[str]]) -> str:
    return "\n\n".join("\n".join(block) for block in blocks if block) + "\n"


def _images(study: StudyIdentity) -> list[str]:
    if len(study.images) > MOST_IMAGES:  # a series
        return [f"Images: {len(study.images):,} files (digest {study.digest[:_SHORT_DIGEST]})"]
    return [f"Image: {name} (SHA-256 {sha[:_SHORT_DIGEST]})" for name, sha in study.images]


def _findings(content: ExportContent) -> Iterator[str]:
    """A line for each that is notable or the reader's; then one for each other status."""
    others: dict[str, list[str]] = {"absent": [], "not assessed": []}
    for line in content.lines:
        if line.finding and (is_notable(line.finding) or line.remark):
            yield " ".join([line.heading, *content.said(line)])
        elif line.finding:
            others[line.finding.status].append(line.title)
    for status, titles in others.items():
        if titles:
            yield f"{status.capitalize()}: {'; '.join(titles)}"


def as_json(content: ExportContent, study: StudyIdentity, now: datetime) -> str:
    document = {
        "format": "repsnet-report",
        "version": _JSON_VERSION,
        "status": "preliminary",
        "notice": content.notice,
        "model": content.model,
        "template": content.template,
        "exported": stamp(now),
        "dicom": study.identity,
        "images": [{"name": name, "sha256": sha256} for name, sha256 in study.images],
        "series": [one.model_dump() for one in content.series],
        "compared": content.compared,
        "context": content.context,
        "warnings": content.warnings,
        "sections": [_section(line) for line in content.lines],
    }
    return json.dumps(document, ensure_ascii=False, indent=2) + "\n"


def _section(line: ExportLine) -> dict[str, object]:
    finding = line.finding and line.finding.model_dump(exclude={"attributes", "skill"})
    sentences = [
        {"text": line.text[it.start : it.end], "basis": it.basis, "confirmed": it.confirmed}
        for it in line.sentences
    ]
    slices = [one.model_dump() for one in line.slices]
    return vars(line) | {"finding": finding, "sentences": sentences, "slices": slices}


def stamp(now: datetime) -> str:
    return now.isoformat(timespec="seconds")
