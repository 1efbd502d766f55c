"""Batch prediction on Ray Data. Each actor loads the model once, and reads its own images."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import PurePosixPath
from typing import TypeVar

from repsnet.data.dataset import Dataset
from repsnet.data.modalities import study_modalities
from repsnet.data.schema import Case, Split
from repsnet.errors import RepsNetError
from repsnet.evaluation.answering import AnswerCases
from repsnet.imaging.decode import read_frames
from repsnet.imaging.modality import modality_of
from repsnet.inference import predictions
from repsnet.inference.metadata import open_model
from repsnet.inference.predictions import Predictions, Row, describe_predictions
from repsnet.inference.predictor import CaseAnswers, Predictor
from repsnet.inference.warnings import other_modality
from repsnet.orchestration.capacity import largest_node, offers_gpus, room_for
from repsnet.orchestration.cluster import on_cluster, ray_session
from repsnet.orchestration.map_batches import map_blocks
from repsnet.orchestration.nodes import require_shared
from repsnet.progress import Progress, redirected, say, warn
from repsnet.settings.load import override_decoding
from repsnet.storage import files
from repsnet.storage.artefact import write_artefact

P = TypeVar("P")
R = TypeVar("R")

_BATCH_SIZE = 32  # studies that the model takes at once; blocks of whole batches give the same sums
_MAX_BLOCKS = 256
_CPUS_PER_WORKER = 4
_SYSTEM_FILES = ("thumbs.db", "desktop.ini")
_NAMED = 5  # ids in a warning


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
    """Answer about each image as a study, whose id is the file's name without its extension."""
    names = [name for name in files.list_files(folder) if not _is_hidden(name)]
    if not names:
        raise RepsNetError(f"{folder}: no such folder, or it holds no images. Check the path.")
    images = [(_id_of(name), files.join(folder, name)) for name in names]
    if repeated := [name for name, count in Counter(n for n, _ in images).items() if count > 1]:
        raise RepsNetError(
            f'{folder}: several files would have the id "{repeated[0]}". Rename them, or ingest a '
            "table that groups them into studies."
        )
    count = len(questions) or model.own_questions or 1  # with none, the predictor says so
    predictions.check_submission(output.formats, ((name, count) for name, _ in images))
    blocks = [images[block] for block in _slices(len(images))]
    answers = _distribute(model, folder, partial(_image_rows, questions), blocks, "answering")
    return _write(model, answers, output, {}, address)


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


def _is_hidden(name: str) -> bool:
    names = name.split("/")
    return names[-1].lower() in _SYSTEM_FILES or any(one.startswith(".") for one in names)


def _id_of(name: str) -> str:
    path = PurePosixPath(name)
    return path.name if path.suffix[1:].isdigit() else path.stem  # a DICOM UID has no extension


def _slices(count: int) -> list[slice]:
    size = _BATCH_SIZE * max(1, math.ceil(count / (_BATCH_SIZE * _MAX_BLOCKS)))
    return [slice(start, start + size) for start in range(0, count, size)]


def _write(
    model: ModelRef,
    blocks: Iterable[BlockOutput],
    output: Destination,
    sources: dict[str, str],
    address: str | None,
) -> Predictions:
    kind, sources = (predictions.KIND, predictions.VERSION), {"model": model.fingerprint} | sources
    with write_artefact(output.uri, *kind, overwrite=output.overwrite, sources=sources) as folder:
        say("answering on Ray")
        with ray_session(address):
            predictions.write_predictions(folder, _rows(blocks), output.formats)
    for warning in model.warnings:
        warn(warning)
    return describe_predictions(output.uri)


def _rows(blocks: Iterable[BlockOutput]) -> Iterator[Sequence[Row]]:
    """The blocks' rows. After the last, each warning is given once, with its studies."""
    studies, answered = defaultdict(list), False
    for block in blocks:
        for study, warning in block.warnings:
            studies[warning].append(study)
        if block.rows:
            answered = True
            yield block.rows
    for warning, ids in studies.items():
        more = f" and {len(ids) - _NAMED:,} more" if ids[_NAMED:] else ""
        warn(f"{', '.join(ids[:_NAMED])}{more}: {warning}")
    if not answered:
        raise RepsNetError("--folder: none of its files is an image of a patient. Check the path.")


def _distribute(
    model: ModelRef,
    source: str,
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
        block.warnings += [(case.study.id, warning) for warning in warnings]
    return block


def _image_rows(
    questions: Sequence[str], predictor: Predictor, images: Sequence[tuple[str, str]]
) -> BlockOutput:
    from repsnet.imaging.dicom.pages import PageError  # pydicom is slow to import
    from repsnet.imaging.dicom.parsing import NoImageError

    block = BlockOutput()
    for name, uri in images:
        try:
            frames = read_frames(uri)
        except NoImageError as error:
            kind = error.kind if isinstance(error, PageError) else "DICOM, but no scan"
            block.warnings.append((name, f"passed over: {kind}."))
            continue
        answers = predictor.answer(frames, questions).answers
        for number, answer in enumerate(answers, 1):
            example = f"{name}:{number}" if answers[1:] else name
            block.rows.append(predictions.row(example, name, answer))
        warnings = other_modality(predictor.card, map(modality_of, frames))
        block.warnings += [(name, warning) for warning in warnings]
    return block
