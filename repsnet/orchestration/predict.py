"""Batch prediction on Ray Data. Each actor loads the model once, and reads its own images."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, TypeVar

from repsnet.data.dataset import Dataset
from repsnet.data.modalities import study_modalities
from repsnet.data.options import StudyQuery
from repsnet.data.schema import Case, Split, Study
from repsnet.errors import GpuMemoryError, RepsNetError
from repsnet.evaluation.answering import AnswerCases
from repsnet.imaging.study import StudyImages
from repsnet.inference import predictions
from repsnet.inference.inputs import checked
from repsnet.inference.metadata import open_model
from repsnet.inference.predictions import Predictions, Row, describe_predictions
from repsnet.inference.predictor import CaseAnswers, Predictor, StudyInput
from repsnet.inference.warnings import OTHER_MODALITY, other_modality
from repsnet.models.key_slices import places_read
from repsnet.orchestration.capacity import largest_node, offers_gpus, room_for
from repsnet.orchestration.cluster import on_cluster, ray_session
from repsnet.orchestration.map_batches import map_blocks
from repsnet.orchestration.nodes import require_shared
from repsnet.pacs import PacsError
from repsnet.progress import Progress, redirected, say, warn
from repsnet.settings.load import override_decoding
from repsnet.settings.schema import ImagesConfig
from repsnet.storage import files
from repsnet.storage.artefact import write_artefact

if TYPE_CHECKING:
    from repsnet.data.batches import BatchStudy

P = TypeVar("P")
R = TypeVar("R")

_BATCH_SIZE = 32  # studies that the model takes from a dataset at once
_OPEN_STUDIES = 8  # from files, whose pixels are all in memory
_MAX_BLOCKS = 256
_CPUS_PER_WORKER = 4
_NAMED = 5  # ids in a warning
_THINNED = (
    "The model read only some of the slices or frames, and cannot see what lies on the others."
)


@dataclass(frozen=True)
class ModelRef:
    """A reference by which an actor loads the very model that the driver saw."""

    uri: str
    fingerprint: str
    overrides: tuple[str, ...]
    own_questions: int
    trained_on_gpus: bool
    warnings: tuple[str, ...]  # that every reply of this model opens with

    @classmethod
    def at(cls, uri: str, overrides: Sequence[str]) -> "ModelRef":
        stored, metadata = open_model(uri)
        override_decoding(metadata.settings, overrides)  # a mistake shows before Ray starts
        details = len(metadata.task.fields), metadata.settings.train.gpu
        warnings = tuple(metadata.failed_controls)
        return cls(stored.uri, stored.fingerprint, tuple(overrides), *details, warnings)

    def load(self) -> Predictor:
        predictor = Predictor.load(self.uri, self.overrides)
        if predictor.fingerprint != self.fingerprint:
            raise RepsNetError(f"{self.uri} was replaced while this job ran. Run the job again.")
        return predictor


@dataclass(frozen=True)
class Destination:
    uri: str
    formats: Sequence[str] = ()
    overwrite: bool = False


@dataclass
class BlockOutput:
    """A block's rows, and the warnings about its studies."""

    rows: list[Row] = field(default_factory=list)
    warnings: list[tuple[str, str]] = field(default_factory=list)  # each with its study's id
    unanswered: list[tuple[str, str]] = field(default_factory=list)  # likewise, the causes


def predict_dataset(
    model: ModelRef, dataset: str, split: str, output: Destination, address: str | None = None
) -> Predictions:
    data = Dataset(dataset)
    chosen = data.require(split)
    asked = ((case.study.id, len(case.examples)) for case in data.cases(chosen))
    predictions.check_submission(output.formats, asked)
    studies = range(data.count(chosen))
    blocks = [studies[block] for block in _slices(len(studies))]
    answers = _distribute(model, data.uri, partial(_split_rows, data, chosen), blocks, "answering")
    return _write(model, answers, output, {"dataset": data.fingerprint}, address)


def predict_folder(
    model: ModelRef,
    folder: str,
    questions: Sequence[str],
    output: Destination,
    address: str | None = None,
) -> Predictions:
    """Answer about each study of DICOM files, and about each other image as a study."""
    from repsnet.data.batches import in_folder  # pydicom is slow to import

    return _predict_studies(model, folder, in_folder(folder), questions, output, address)


def predict_pacs(
    model: ModelRef,
    url: str,
    query: StudyQuery,
    questions: Sequence[str],
    output: Destination,
    address: str | None = None,
) -> Predictions:
    """Answer about each study that the query finds, unless it holds a verified report."""
    from repsnet.data.batches import in_pacs

    return _predict_studies(model, None, in_pacs(url, query), questions, output, address)


def _predict_studies(
    model: ModelRef,
    folder: str | None,
    studies: Sequence["BatchStudy"],
    questions: Sequence[str],
    output: Destination,
    address: str | None,
) -> Predictions:
    count = len(questions) or model.own_questions or 1  # with none, the predictor says so
    predictions.check_submission(output.formats, ((study.id, count) for study in studies))
    blocks = [studies[block] for block in _slices(len(studies))]
    work = partial(_study_rows, questions, folder is None)
    answers = _distribute(model, folder, work, blocks, "answering")
    return _write(model, answers, output, {}, address, may_be_empty=folder is None)


@contextmanager
def answering(overrides: Sequence[str], address: str | None) -> Iterator[AnswerCases | None]:
    """An evaluation's answering function on Ray Data, or None if the user has no cluster."""

    def answer(
        predictor: Predictor, dataset: Dataset, cases: Sequence[Case], label: str
    ) -> Iterator[CaseAnswers]:
        model = ModelRef.at(predictor.uri, overrides)
        blocks = [cases[block] for block in _slices(len(cases))]
        for answered in _distribute(model, dataset.uri, partial(_answered, dataset), blocks, label):
            yield from answered

    if not on_cluster(address):
        yield None
        return
    with ray_session(address):
        yield answer


def _slices(count: int) -> list[slice]:
    size = _BATCH_SIZE * max(1, math.ceil(count / (_BATCH_SIZE * _MAX_BLOCKS)))
    return [slice(start, start + size) for start in range(0, count, size)]


def _write(
    model: ModelRef,
    blocks: Iterable[BlockOutput],
    output: Destination,
    sources: dict[str, str],
    address: str | None,
    *,
    may_be_empty: bool = False,
) -> Predictions:
    unanswered: list[tuple[str, str]] = []
    kind, sources = (predictions.KIND, predictions.VERSION), {"model": model.fingerprint} | sources
    with write_artefact(output.uri, *kind, overwrite=output.overwrite, sources=sources) as folder:
        say("answering on Ray")
        with ray_session(address):
            predictions.write_predictions(
                folder, _rows(blocks, unanswered, may_be_empty), output.formats
            )
        if unanswered:
            files.write_csv(folder / "unanswered.csv", ["id", "cause"], unanswered)
    for warning in model.warnings:
        warn(warning)
    return describe_predictions(output.uri)


def _rows(
    blocks: Iterable[BlockOutput], unanswered: list[tuple[str, str]], may_be_empty: bool
) -> Iterator[Sequence[Row]]:
    """The blocks' rows. After the last, each warning is given once, with its studies."""
    studies, answered = defaultdict(list), False
    for block in blocks:
        for study, warning in block.warnings:
            studies[warning].append(study)
        for study, cause in block.unanswered:
            studies[f"passed over: {cause}."].append(study)
        unanswered += block.unanswered
        if block.rows:
            answered = True
            yield block.rows
    for warning, ids in studies.items():
        more = f" and {len(ids) - _NAMED:,} more" if ids[_NAMED:] else ""
        warn(f"{', '.join(ids[:_NAMED])}{more}: {warning}")
    if not (answered or may_be_empty):
        raise RepsNetError("--folder: none of its files is an image of a patient. Check the path.")


def _distribute(
    model: ModelRef,
    source: str | None,
    answer: Callable[[Predictor, Sequence[P]], R],
    blocks: Sequence[Sequence[P]],
    label: str,
) -> Iterator[R]:
    require_shared(model.uri, source)
    gpu = offers_gpus(expected=model.trained_on_gpus)
    cpus = 1 if gpu else max(1, min(_CPUS_PER_WORKER, int(largest_node("CPU"))))
    while cpus > 1 and room_for({"CPU": cpus}) * cpus < room_for({"CPU": 1}):
        cpus -= 1  # so that none is left idle
    results = map_blocks(partial(_worker, model, answer), blocks, cpus=cpus, gpus=int(gpu))
    progress = Progress(label, sum(map(len, blocks)))
    for result, block in zip(results, blocks, strict=True):
        progress.advance(len(block))
        yield result


def _worker(model: ModelRef, answer: Callable[[Predictor, P], R]) -> Callable[[P], R]:
    predictor = model.load()

    def work(block: P) -> R:
        with redirected(lambda update: None):  # the driver shows the progress of the whole
            return answer(predictor, block)

    return work


def _answered(dataset: Dataset, predictor: Predictor, cases: Iterable[Case]) -> list[CaseAnswers]:
    return list(predictor.answer_cases(dataset, cases))


def _split_rows(
    dataset: Dataset, split: Split, predictor: Predictor, studies: Sequence[int]
) -> BlockOutput:
    block, cases = BlockOutput(), dataset.cases(split, start=studies[0], stop=studies[-1] + 1)
    for answered in _answered(dataset, predictor, cases):
        case = answered.case
        for example, answer in zip(case.examples, answered.answers, strict=True):
            block.rows.append(predictions.row(example.id, example.study_id, answer))
        warnings = other_modality(predictor.card, study_modalities(case))
        warnings += [_THINNED] * _is_thinned(case.study, predictor.card.settings.images)
        block.warnings += [(case.study.id, warning) for warning in warnings]
    return block


def _is_thinned(study: Study, settings: ImagesConfig) -> bool:
    read = sum(place.series is not None for place in places_read(study, settings))
    return read < sum(series.length for series in study.series)


def _study_rows(
    questions: Sequence[str],
    passes_over: bool,
    predictor: Predictor,
    studies: Sequence["BatchStudy"],
) -> BlockOutput:
    """A series is decoded as it is read, so only then can it prove damaged."""
    block = BlockOutput()
    for opened in _opened(studies, block):
        # A bad question stops the job here, and is not taken for each study's fault.
        inputs = [checked(StudyInput(one, questions), predictor.card.task) for _, one in opened]
        for (name, images), reply in zip(opened, predictor.answer_all(inputs), strict=True):
            if isinstance(reply, RepsNetError):
                if not passes_over or isinstance(reply, PacsError | GpuMemoryError):
                    raise reply
                block.unanswered.append((name, str(reply).rstrip(".")))
                continue
            for number, answer in enumerate(reply.answers, 1):
                example = f"{name}:{number}" if reply.answers[1:] else name
                block.rows.append(predictions.row(example, name, answer))
            warnings = [*images.warnings, *(it for it in reply.warnings if OTHER_MODALITY in it)]
            warnings += [_THINNED] * any(len(one.read) < one.length for one in reply.series)
            block.warnings += [(name, warning) for warning in warnings]
    return block


def _opened(
    studies: Iterable["BatchStudy"], block: BlockOutput
) -> Iterator[list[tuple[str, StudyImages]]]:
    """Small batches. A series ends one, since it may hold all of its files in memory."""
    batch = []
    for study in studies:
        if isinstance(images := study.read(), str):
            block.unanswered.append((study.id, images))
            continue
        batch.append((study.id, images))
        if images.series or len(batch) == _OPEN_STUDIES:
            yield batch
            batch = []
    if batch:
        yield batch
