import io
from types import SimpleNamespace

import numpy as np
import pytest
from pydicom import Dataset, uid
from pydicom.dataset import FileMetaDataset

from repsnet.exports.study_identity import study_digest
from repsnet.findings.vocabulary import load_vocabulary
from repsnet.inference.inputs import StudyInput
from repsnet.inference.replies import Answer, PlannedFinding, Reply, Sentence, Similar, Skill
from repsnet.inference.templates import filled, own_template
from repsnet.models.task import ReportField, Task
from repsnet.settings.schema import ImagesConfig
from repsnet.text.answers import normalise_question

_DRAFT = [
    ("Possible cardiomegaly.", "finding", ["Cardiomegaly"]),
    ("The lungs are clear.", "unchecked", []),
    ("No pleural effusion.", "excluded", ["Pleural Effusion"]),
    ("The trachea is midline.", "unchecked", []),
]
_SKILL = {"studies": 2400, "positives": 180, "threshold": 0.2, "auroc": 0.85, "specificity": 0.9}


def _finding_answer(field, at):
    """Cardiomegaly is flagged; of the other findings, only the first ten are assessed."""
    status = "possible" if field.finding == "Cardiomegaly" else "absent"
    status = status if at < 10 else "not assessed"
    probability = {"possible": 0.312, "absent": 0.04}.get(status)
    skill = Skill(**_SKILL, sensitivity=0.62, precision=0.38, detects=at < 10)
    return Answer(
        question=field.question,
        answer="yes" if status == "possible" else "no",  # a classifier's guess, if not assessed
        confidence=0.312 if status == "possible" else 0.96,
        kind="closed",
        abstained=status == "not assessed",
        finding=PlannedFinding(
            name=field.finding, status=status, probability=probability, skill=skill
        ),
    )


@pytest.fixture(scope="session")
def chest():
    """A stand-in for a chest model: the shipped vocabulary's findings, and always one draft."""
    vocabulary, counts = load_vocabulary("chest"), {"no": 9, "yes": 1}
    fields = [
        ReportField(
            question=it.question, kind="closed", answers=counts, derived=True, finding=it.name
        )
        for it in vocabulary.findings
    ]
    answers = {field.question: _finding_answer(field, at) for at, field in enumerate(fields)}
    text = " ".join(wording for wording, _, _ in _DRAFT)
    sentences = [
        Sentence(start=(at := text.index(it)), end=at + len(it), basis=basis, findings=findings)
        for it, basis, findings in _DRAFT
    ]
    for answer in (
        Answer(question="Which view?", answer="frontal", confidence=0.9, kind="closed"),
        Answer(
            question="What are the findings?",
            answer=text,
            confidence=0.8,
            kind="open",
            sentences=sentences,
        ),
    ):
        answers[answer.question], is_text = answer, answer.kind == "open"
        choices = {} if is_text else {"frontal": 7, "lateral": 3}
        fields.append(
            ReportField(
                question=answer.question, kind=answer.kind, answers=choices, states_findings=is_text
            )
        )
    counts = counts | {"frontal": 7, "lateral": 3}
    task = Task(
        answers=list(counts),
        answer_counts=counts,
        fields=fields,
        kinds={normalise_question(field.question): field.kind for field in fields},
        uses_context=True,
        vocabulary=vocabulary,
    )
    fingerprint, settings = "cd34" * 16, SimpleNamespace(images=ImagesConfig(size=64))

    def answer_all(queries):
        said = ([answers[it].model_copy(deep=True) for it in query.questions] for query in queries)
        return [Reply(model=fingerprint, answers=one) for one in said]

    return SimpleNamespace(
        fingerprint=fingerprint,
        card=SimpleNamespace(
            task=task,
            synthetic=False,
            failed_controls=[],
            heatmaps=True,
            settings=settings,
            modalities=["DX"],
        ),
        has_index=True,
        answer_all=answer_all,
        answer_in_steps=lambda query, _: answer_all([query]),
        similar_in_steps=lambda *_: [Similar(model=fingerprint, cases=[])],
        pool_in_steps=lambda _: [b"pool"],
    )


@pytest.fixture(scope="session")
def film():
    """Makes a DICOM file of one study. `number` tells its pixels and UID; None leaves a tag out."""

    def make(number=1, pixels=None, **tags):
        if pixels is None:
            pixels = np.random.default_rng(number).integers(0, 256, (32, 48), np.uint8)
        usual = {
            "SpecificCharacterSet": "ISO_IR 100",
            "SOPClassUID": uid.ComputedRadiographyImageStorage,
            "SOPInstanceUID": f"1.2.3.4.{number}",
            "SeriesInstanceUID": "1.2.3.4",
            "StudyInstanceUID": "1.2.3",
            "PatientName": "Müller^Zoë",
            "PatientID": "007",
            "PatientBirthDate": "19600102",
            "PatientSex": "F",
            "StudyDate": "20240131",
            "AccessionNumber": "A-17",
            "InstanceNumber": number,
            "Rows": pixels.shape[0],
            "Columns": pixels.shape[1],
            "SamplesPerPixel": 1,
            "PhotometricInterpretation": "MONOCHROME2",
            "BitsAllocated": 8,
            "BitsStored": 8,
            "HighBit": 7,
            "PixelRepresentation": 0,
            "PixelData": pixels.tobytes(),
        }
        dataset, file = Dataset(), io.BytesIO()
        dataset.update({key: value for key, value in (usual | tags).items() if value is not None})
        dataset.preamble, dataset.file_meta = bytes(128), FileMetaDataset()
        dataset.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
        dataset.save_as(file)
        return file.getvalue()

    return make


@pytest.fixture
def report():
    """A line of each status, as a client sends it."""

    def section(title, answer, kind="closed", correction=None, **more):
        said = {"question": f"What is the {title.lower()}?", "answer": answer, "kind": kind}
        evidence = [{"answer": "ANOTHER PATIENT", "similarity": 0.9, "case": "OTHER-CASE"}]
        answered = said | {"confidence": 0.4, "evidence": evidence, **more}
        return {"title": title, "answer": answered, "correction": correction}

    corrected = '=1+1 <b>Läsion</b> & "結節" \\ 🫁\nSecond line; a|b, c.'
    return {
        "model": "ab12" * 16,
        "template": "chest",
        "sections": [
            section("Finding", "nodule"),
            section("Side", "GUESSED", abstained=True),
            section("Report", "OVERRULED", "open", corrected),
            section("Size", "WITHDRAWN", correction=" "),
        ],
        "warnings": ["The image is unlike any in training."],
        "degraded": True,
    }


@pytest.fixture
def draft(chest, film):
    """The stand-in's report on `film()`, as /v1/report gives it. Its text is the last section."""
    template = own_template(chest.card.task)
    [reply] = chest.answer_all([StudyInput([], [it.question for it in template.questions])])
    study = study_digest([(film(), "")])
    return filled(template, reply).model_dump(mode="json") | {"study": study}
