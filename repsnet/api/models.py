"""Jobs that make or use a model."""

from __future__ import annotations

import gc
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, overload

from repsnet.api.arguments import (
    Uri,
    decoding_overrides,
    existing_model,
    fspath,
    several,
    with_paths,
)
from repsnet.errors import RepsNetError

if TYPE_CHECKING:
    from datetime import date

    from PIL.Image import Image

    from repsnet.data.schema import Kind
    from repsnet.evaluation.results import Evaluation
    from repsnet.inference.predictions import Predictions
    from repsnet.inference.predictor import Predictor
    from repsnet.inference.replies import Reply, Report
    from repsnet.settings.load import Overrides, Preset
    from repsnet.training.importing import ImportResult
    from repsnet.training.run import TrainResult


def load(model: Uri, overrides: Overrides = ()) -> Predictor:
    """Load a model or run folder, then call `.answer(images, questions)` as often as you like."""
    uri = existing_model(model)
    with _uncollected():
        from repsnet.inference.predictor import Predictor

        return Predictor.load(uri, decoding_overrides(overrides))


def train(
    preset: Preset,
    data: Uri | None = None,
    output: Uri | None = None,
    overrides: Overrides = (),
    *,
    local: bool = False,
    overwrite: bool = False,
    address: str | None = None,
) -> TrainResult:
    """Train, calibrate and index, from a preset, a YAML file or a dict. A stopped run resumes."""
    from repsnet.settings.load import load_settings

    settings = load_settings(preset, with_paths(overrides, data=data, output=output))
    from repsnet.orchestration import train as job

    return job.train(settings, local=local, overwrite=overwrite, address=address)


def import_model(
    model_id: Uri,
    output: Uri,
    overrides: Overrides = (),
    *,
    preset: Preset | None = None,
    data: Uri | None = None,
    overwrite: bool = False,
) -> ImportResult:
    """Make a repsnet model of a pretrained vision-language model, without training it.

    With `data` it gets that dataset's answers, planner, calibration and index.
    """
    from repsnet.training import importing

    changes = with_paths(overrides, data=data, output=output)
    return importing.import_model(os.fspath(model_id), preset, changes, overwrite=overwrite)


def evaluate(
    model: Uri,
    dataset: Uri,
    *,
    split: str = "test",
    by: Sequence[str] = (),
    output: Uri | None = None,
    overwrite: bool = False,
    overrides: Overrides = (),
    address: str | None = None,
) -> Evaluation:
    """Score a model with intervals and controls; given a cluster, it answers on Ray."""
    uri, overrides = existing_model(model), decoding_overrides(overrides)
    from repsnet.evaluation import evaluate as job
    from repsnet.orchestration.predict import answering
    from repsnet.storage.holds import holding

    with holding(dataset) as data, answering(overrides, address) as answer:
        return job.evaluate(
            uri,
            data,
            split=split,
            by=several(by),
            output=fspath(output),
            overwrite=overwrite,
            overrides=overrides,
            answer=answer,
        )


@overload
def predict(
    model: Uri,
    images: Sequence[Uri | Image] | Uri | Image,
    questions: Sequence[str] = (),
    *,
    context: str | None = None,
    kind: Kind | None = None,
    given: Mapping[str, str] | Sequence[str] = (),
    earlier: Sequence[Uri | Image] | Uri | Image = (),
    earlier_report: str | None = None,
    heatmaps: bool = False,
    overlays: Uri | None = None,
    overwrite: bool = False,
    overrides: Overrides = (),
) -> Reply: ...


@overload
def predict(
    model: Uri,
    images: Sequence[Uri | Image] | Uri | Image,
    *,
    template: Uri,
    context: str | None = None,
    given: Mapping[str, str] | Sequence[str] = (),
    earlier: Sequence[Uri | Image] | Uri | Image = (),
    earlier_report: str | None = None,
    heatmaps: bool = False,
    overlays: Uri | None = None,
    overwrite: bool = False,
    overrides: Overrides = (),
) -> Report: ...


@overload
def predict(
    model: Uri,
    *,
    output: Uri,
    dataset: Uri | None = None,
    split: str | None = None,
    folder: Uri | None = None,
    pacs: str | None = None,
    since: date | str | None = None,
    until: date | str | None = None,
    modalities: Sequence[str] = (),
    questions: Sequence[str] = (),
    formats: Sequence[str] = (),
    overwrite: bool = False,
    address: str | None = None,
    overrides: Overrides = (),
) -> Predictions: ...


def predict(
    model: Uri,
    images: Sequence[Uri | Image] | Uri | Image = (),
    questions: Sequence[str] = (),
    *,
    context: str | None = None,
    kind: Kind | None = None,
    template: Uri | None = None,
    given: Mapping[str, str] | Sequence[str] = (),
    earlier: Sequence[Uri | Image] | Uri | Image = (),
    earlier_report: str | None = None,
    heatmaps: bool = False,
    overlays: Uri | None = None,
    dataset: Uri | None = None,
    split: str | None = None,
    folder: Uri | None = None,
    pacs: str | None = None,
    since: date | str | None = None,
    until: date | str | None = None,
    modalities: Sequence[str] = (),
    output: Uri | None = None,
    formats: Sequence[str] = (),
    overwrite: bool = False,
    address: str | None = None,
    overrides: Overrides = (),
) -> Reply | Report | Predictions:
    """Answer about one study in this process; or on Ray, about a split, a folder or a PACS."""
    images, earlier = _listed(images), _listed(earlier)
    if pacs is None and (since or until or modalities):
        raise RepsNetError("--since, --until and --modality need --pacs.")
    if dataset is None and folder is None and pacs is None:
        if output or split or formats or address or (overwrite and overlays is None):
            raise RepsNetError(
                "--output, --split, --format, --overwrite and --address need --dataset or --folder "
                "or --pacs."
            )
        if not images:
            raise RepsNetError("no image was given. Name the study's images, or use --dataset.")
        if template is not None and (questions or kind):
            raise RepsNetError("--template brings its own questions. Leave out -q and --kind.")
        from repsnet.imaging.identity import check_earlier
        from repsnet.imaging.opening import open_study
        from repsnet.inference.inputs import parse_given
        from repsnet.inference.overlays import earlier_overlays, write_overlays
        from repsnet.inference.templates import OWN, load_template

        # All that can be refused is read before the model, which takes seconds to load.
        study, before = open_study(images), open_study(earlier) if earlier else None
        if before:
            check_earlier(study.identity, before.identity, "--earlier")
        form = None if template is None or template == OWN else load_template(template)
        fixed = given if isinstance(given, Mapping) else parse_given(several(given))
        if overlays is not None:
            earlier_overlays(overlays, overwrite)
        predictor = load(model, overrides)
        ask: Callable[..., Reply | Report] = partial(predictor.report, template=form)
        if template is None:
            ask = partial(predictor.answer, questions=several(questions), kind=kind)
        reply = ask(
            study,
            context=context,
            heatmaps=heatmaps or overlays is not None,
            given=fixed,
            earlier=before,
            earlier_report=earlier_report,
        )
        if overlays is not None:
            write_overlays(overlays, study, reply)
        return reply
    if template is not None or given or heatmaps or overlays is not None:
        raise RepsNetError(
            "--template, --given, --heatmaps and --overlays are for one study, not a batch."
        )
    if earlier or earlier_report is not None:
        raise RepsNetError(
            "--earlier and --earlier-report are for one study. For a batch, ingest the studies, "
            "which links each to the one before it, and use --dataset."
        )
    if pacs is not None and (images or context or kind or split or dataset or folder):
        raise RepsNetError(
            "--pacs brings its own images. Leave out IMAGE, --dataset, --folder, --split, "
            "--context and --kind."
        )
    if dataset is not None and (images or questions or context or kind or folder):
        raise RepsNetError(
            "--dataset brings its own images and questions. Leave out IMAGE, --folder, "
            "--question, --context and --kind."
        )
    if folder is not None and (images or context or kind or split):
        raise RepsNetError(
            "--folder brings its own images. Leave out IMAGE, --split, --context and --kind."
        )
    if output is None:
        raise RepsNetError("a batch needs --output, the folder to write the predictions to.")
    from repsnet.inference.predictions import check_formats
    from repsnet.storage.files import absolute
    from repsnet.storage.holds import holding

    check_formats(several(formats))
    uri = existing_model(model)
    from repsnet.orchestration import predict as job

    chosen, to = (
        job.ModelRef.at(uri, decoding_overrides(overrides)),
        job.Destination(absolute(output), several(formats), overwrite),
    )
    if pacs is not None:
        from repsnet.data.options import StudyQuery

        query = StudyQuery.model_validate(
            {"since": since, "until": until, "modalities": several(modalities)}
        )
        return job.predict_pacs(chosen, pacs, query, several(questions), to, address)
    source = absolute(dataset or folder or "")
    if dataset is None:
        return job.predict_folder(chosen, source, several(questions), to, address)
    with holding(source) as data:
        return job.predict_dataset(chosen, data, split or "test", to, address)


def _listed(images: Sequence[Uri | Image] | Uri | Image | None) -> Sequence[Uri | Image]:
    if images is None:
        return ()
    return images if isinstance(images, Sequence) and not isinstance(images, str) else [images]


@contextmanager
def _uncollected() -> Iterator[None]:
    """Importing PyTorch and transformers makes a million objects that last, and no garbage.

    Looking through them again and again is a fifth of a short job's time.
    """
    if not gc.isenabled() or gc.get_freeze_count():  # the caller manages the collector
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.unfreeze()  # which leaves them in the oldest generation, unexamined
        gc.enable()
