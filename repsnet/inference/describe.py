"""What `inspect` says about a run, a model or an index."""

from pydantic import BaseModel

from repsnet.inference.abstention import Threshold, ThresholdGroup
from repsnet.inference.metadata import WarmStart, index_uri, model_uri, open_model
from repsnet.inference.ood import ReferenceStats
from repsnet.inference.planning import finding_name
from repsnet.inference.replies import Skill
from repsnet.inference.skill import skills
from repsnet.retrieval.io import KIND as INDEX_KIND
from repsnet.retrieval.io import IndexSummary, summarise_index
from repsnet.settings.schema import Settings
from repsnet.storage.artefact import kind_of
from repsnet.storage.files import Uri, absolute
from repsnet.storage.holds import undisturbed


class ModelSummary(BaseModel):
    kind: str = "model"
    uri: str
    fingerprint: str
    name: str
    dataset: str
    synthetic: bool
    modalities: list[str] = []  # of the training images
    earlier: bool = False  # it reads the patient's earlier study
    questions: list[str]  # answered when none is asked
    closed_answers: int
    generates_text: bool
    epochs: int
    best_epoch: int
    validation: dict[str, float]
    vocabulary: str | None = None
    findings: dict[str, Skill] = {}  # by name
    abstention: dict[ThresholdGroup, Threshold] = {}
    index: IndexSummary | None
    warm_start: WarmStart | None
    warnings: list[str]
    settings: Settings


def describe(uri: Uri) -> ModelSummary | IndexSummary:
    if kind_of(uri) == INDEX_KIND:
        return undisturbed(lambda: summarise_index(absolute(uri)), absolute(uri))
    model = model_uri(uri)
    return undisturbed(lambda: _summarise_model(model), model, index_uri(model))


def _summarise_model(uri: str) -> ModelSummary:
    artefact, card = open_model(uri)
    index = index_uri(artefact.uri)
    task, outcomes = card.task, ReferenceStats.load(artefact, card.task).outcomes
    held_out = skills(outcomes, task, card.settings.decoding)
    thresholds = outcomes.thresholds(card.settings.decoding, held_out) if outcomes else {}
    return ModelSummary(
        uri=artefact.uri,
        fingerprint=artefact.fingerprint,
        name=card.settings.name,
        dataset=card.dataset,
        synthetic=card.synthetic,
        modalities=card.modalities,
        earlier=task.uses_earlier,
        questions=[field.question for field in card.task.fields],
        closed_answers=sum(map(bool, card.task.answers)),
        generates_text="open" in card.task.kinds_learned,
        epochs=sum(epoch.stage == "select" for epoch in card.history),
        best_epoch=card.best_epoch,
        validation=card.validation,
        vocabulary=task.vocabulary.name if task.vocabulary else None,
        findings={finding_name(task.fields[number]): one for number, one in held_out.items()},
        abstention={sort: one for sort, one in thresholds.items() if one.examples},
        index=summarise_index(index) if kind_of(index) else None,
        warm_start=card.warm_start,
        warnings=[*card.failed_controls, *card.warnings],
        settings=card.settings,
    )
