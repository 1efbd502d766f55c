"""The `import` job: a pretrained vision-language model as a stored model, untrained."""

from pathlib import PurePosixPath

from pydantic import BaseModel

from repsnet.data.dataset import Dataset
from repsnet.data.schema import FINDINGS_QUESTION
from repsnet.devices import assigned_device
from repsnet.distributed import DistContext
from repsnet.errors import RepsNetError
from repsnet.findings.selection import choose_vocabulary
from repsnet.inference.metadata import KIND, RUN_STARTED, ModelMetadata, open_model
from repsnet.inference.ood import ReferenceStats
from repsnet.inference.publishing import ModelFiles, check_replaceable, publish_without_index
from repsnet.models.families import family_of
from repsnet.models.task import ReportField, Task
from repsnet.progress import say
from repsnet.settings.load import Overrides, Preset, load_settings, parse_overrides
from repsnet.settings.schema import Settings
from repsnet.storage.artefact import kind_of
from repsnet.storage.files import exists, join
from repsnet.storage.holds import holding
from repsnet.storage.lease import lease
from repsnet.text.answers import normalise_question
from repsnet.training.recipe import build_components, publish, without_paths
from repsnet.training.run import with_absolute_paths
from repsnet.training.validation import fit_reference_stats

_NEVER_VALIDATED = (
    "This model was imported as published: it was not trained or validated on your data. It can "
    "state findings that the image does not show, and nothing checks its text."
)
_NEVER_TRAINED = (
    "This model was imported as published, and was not trained on your data. Only its list of "
    "answers, its calibration and any planner were fitted to it."
)
_FAMILY = "vlm"
_DEFAULTS = {
    "text": {"clean_questions": False, "max_question_tokens": 256, "max_answer_tokens": 256},
    "model": {"family": _FAMILY, "findings": {"derive": True}},
    "decoding": {"max_tokens": 256},
}


class ImportResult(BaseModel):
    model: str
    fingerprint: str
    name: str
    image_size: int
    dataset: str | None  # its fingerprint
    validation: dict[str, float]
    warnings: list[str]


def import_model(
    model_id: str, preset: Preset | None, overrides: Overrides, *, overwrite: bool = False
) -> ImportResult:
    """`overrides` name the `output`, and perhaps `data` to fit and calibrate the model on."""
    settings = _settings(model_id, preset, overrides)
    if not (output := settings.output):
        raise RepsNetError("OUTPUT: no folder was given for the model. Name one.")
    with lease(output):
        _check_output(output, overwrite)
        say(f"importing {model_id}")
        if settings.data:
            with holding(settings.data) as held:
                _import_with_data(settings, Dataset(held), output)
        else:
            _import_alone(settings, output)
        stored, card = open_model(output)
    return ImportResult(
        model=stored.uri,
        fingerprint=stored.fingerprint,
        name=card.settings.name,
        image_size=card.settings.images.size,
        dataset=card.dataset or None,
        validation=card.validation,
        warnings=[*card.failed_controls, *card.warnings],
    )


def _settings(model_id: str, preset: Preset | None, overrides: Overrides) -> Settings:
    changes = parse_overrides(overrides)
    if changes.setdefault("model.vlm.backbone", model_id) != model_id:
        raise RepsNetError("model.vlm.backbone: MODEL_ID names it. Leave the setting out.")
    start = load_settings(_DEFAULTS if preset is None else preset, {"warm_start": None})
    if {start.model.family, changes.get("model.family", _FAMILY)} != {_FAMILY}:
        raise RepsNetError(
            f"only the {_FAMILY} family answers without training. Leave out model.family, and "
            "give --preset a preset such as vlm-small."
        )
    # Its own name, or a comparison would take it for another seed of the trained preset.
    is_preset = preset is not None and start.model.vlm.backbone == model_id
    name = f"{start.name if is_preset else PurePosixPath(model_id).name}-untrained"
    settings = with_absolute_paths(load_settings(start, {"name": name} | changes))
    if settings.warm_start:
        raise RepsNetError("warm_start: an import takes no trained weights. Use `repsnet train`.")
    size = settings.images.size
    if preset is None and "images.size" not in changes:
        size = family_of(settings).native_image_size(settings)
    return load_settings(settings, {"images.size": size, "train.refit": False})


def _check_output(output: str, overwrite: bool) -> None:
    kind = kind_of(output) or ("run" if exists(join(output, RUN_STARTED)) else None)
    if kind not in (None, KIND):
        raise RepsNetError(f"{output} holds a {kind}, not a model. Use another folder.")
    if kind and not overwrite:
        raise RepsNetError(
            f"{output} already holds a finished model. Use another folder, or pass --overwrite."
        )


def _import_alone(settings: Settings, output: str) -> None:
    """Asked nothing, it drafts the findings."""
    task = Task(
        answers=[],
        answer_counts={},
        fields=[ReportField(question=FINDINGS_QUESTION, kind="open")],
        kinds={normalise_question(FINDINGS_QUESTION): "open"},
        uses_context=settings.model.context,
        vocabulary=choose_vocabulary(settings.model.findings.vocabulary, ()),
        has_data=False,
    )
    model = family_of(settings).create(settings, task, [])
    card = ModelMetadata(
        settings=without_paths(model),
        task=model.task,
        dataset="",
        synthetic=False,
        warnings=[],
        failed_controls=[_NEVER_VALIDATED],
        history=[],
        best_epoch=0,
        heatmaps=model.draws_heatmaps,
    )
    publish_without_index(output, ModelFiles(card, ReferenceStats(), model.save))


def _import_with_data(settings: Settings, dataset: Dataset, output: str) -> None:
    """All that a run does before its first step and after its last."""
    dataset.require("validation")
    train = dataset.require("train")
    check_replaceable(output, settings, dataset)
    dist = DistContext(assigned_device())
    parts = build_components(settings, dataset, [train], dist)
    say("calibrating and scoring on the validation split")
    validation = parts.validation()
    scores = validation()
    stats = fit_reference_stats(parts.model, dataset, dist, parts.planned)
    warnings = [_NEVER_TRAINED, *validation.failed_controls()]
    publish(output, parts, stats, warnings, history=[], best_epoch=0, untrained_scores=scores)
