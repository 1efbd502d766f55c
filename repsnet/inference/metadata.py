"""A stored model: its metadata, which needs no PyTorch, and the loading of its weights."""

import json
import os
from typing import TYPE_CHECKING, Literal

from pydantic import BaseModel

from repsnet.errors import RepsNetError
from repsnet.inference.registry import RECORD, Registry
from repsnet.inference.upgrades import upgraded_card
from repsnet.models.families import family_of
from repsnet.models.task import Task
from repsnet.settings.schema import Settings
from repsnet.storage.artefact import Artefact, find_artefact, kind_of, open_artefact
from repsnet.storage.files import Uri, absolute, exists, is_empty, join
from repsnet.storage.holds import undisturbed

if TYPE_CHECKING:
    from repsnet.models.interface import Model

KIND, VERSION = "model", 3
_OLDEST = 2
CARD = "card.json"
RUN_STARTED = "started.json"  # marks a run's folder, finished or not
NO_INDEX = (
    "This model has no index, so it finds no similar cases. Add one with "
    "`repsnet index MODEL DATASET`."
)


class Epoch(BaseModel):
    stage: Literal["select", "refit"]
    epoch: int
    seconds: float
    losses: dict[str, float]
    validation: dict[str, float] = {}


class WarmStart(BaseModel):
    """Which weights came from another model."""

    model: str  # its fingerprint
    name: str
    loaded: list[str]
    partly: list[str]  # the rows of the answers or tokens that both models have
    fresh: list[str]


class ModelMetadata(BaseModel):
    """A model's `card.json`: its settings, its label space and how it was trained."""

    settings: Settings
    task: Task
    dataset: str  # its fingerprint; "" for a model that was imported without data
    synthetic: bool
    warnings: list[str]
    failed_controls: list[str] = []  # on validation data; every reply opens with these
    modalities: list[str] = []  # of the training images, as DICOM codes; none if unknown
    history: list[Epoch]  # empty for an imported model
    best_epoch: int
    untrained_scores: dict[str, float] = {}  # an imported model's, on validation data
    warm_start: WarmStart | None = None
    heatmaps: bool = True  # whether its family draws them

    @property
    def validation(self) -> dict[str, float]:
        """The scores of the epoch that was kept."""
        if not self.history:
            return self.untrained_scores
        return self.history[self.best_epoch - 1].validation


def open_model(uri: Uri) -> tuple[Artefact, ModelMetadata]:
    """Open a model's folder, or the model that a run made or a registry has in service."""
    uri = model_uri(uri)

    def read() -> tuple[Artefact, ModelMetadata]:
        artefact = open_artefact(uri, KIND, VERSION, _OLDEST)
        stored = json.loads(artefact.read(CARD))
        return artefact, ModelMetadata.model_validate(
            upgraded_card(artefact, stored, index_uri(uri))
        )

    return undisturbed(read, uri)


def load_model(artefact: Artefact, card: ModelMetadata) -> "Model":
    """On the CPU, ready to answer."""
    settings = card.settings.model_copy(update={"backbones": _mirror(artefact.uri, card.settings)})
    return family_of(settings).load(artefact.local_folder(), settings, card.task).eval()


def own_mirror(model: str) -> str:
    """Where `repsnet backbones MODEL` copies what the model needs, to travel with it."""
    return join(model, "backbones")


def _mirror(model: str, settings: Settings) -> str | None:
    """The model's own, else REPSNET_BACKBONES, else the one it was made with, if that is here."""
    if not is_empty(own_mirror(model)):
        return own_mirror(model)
    if named := os.environ.get("REPSNET_BACKBONES"):
        return named
    return None if not settings.backbones or is_empty(settings.backbones) else settings.backbones


def model_uri(uri: Uri) -> str:
    uri = absolute(uri)
    if exists(join(uri, RECORD)) and (promoted := Registry.at(uri).in_service):
        return promoted
    if not exists(join(uri, RUN_STARTED)):
        return uri
    if kind_of(join(uri, "model")) is None:
        raise RepsNetError(
            f"{uri}: this run has no model yet. Run the same `repsnet train` to finish it."
        )
    return join(uri, "model")


def predates_index(evaluation: str, model: str) -> bool:
    """Whether the model's index, which leads its text, has changed since it was scored."""
    index = index_uri(model)
    return bool(kind_of(index)) and find_artefact(evaluation).created < find_artefact(index).created


def index_uri(model: str) -> str:
    return join(model, "index")


def find_index(model: str, card: ModelMetadata) -> str | None:
    """The index's URI. Only a model that was made without data may lack one."""
    if kind_of(index_uri(model)):
        return index_uri(model)
    if card.dataset:
        raise RepsNetError(
            f"{model} has no index. Copy the whole folder, or build one with "
            "`repsnet index MODEL DATASET`."
        )
    return None
