"""Reference features for out-of-distribution warnings, and the outcomes that set abstention."""

from collections.abc import Sequence, Set
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load, save

from repsnet.inference.abstention import CalibrationSet
from repsnet.inference.upgrades import upgraded_experience
from repsnet.models.task import Task
from repsnet.storage.artefact import Artefact

_FILE = "experience.safetensors"
_NOWHERE = 1e9


@dataclass(frozen=True)
class KnnOodDetector:
    """Flags an input whose nearest training point is further than a threshold."""

    points: NDArray[np.float32]
    reach: NDArray[np.float64]  # the threshold: one number, stored under this name
    origins: Sequence[str] = ()  # each point's study or question; known in training, never saved

    def without(self, indices: Set[int]) -> "KnnOodDetector":
        """Those points go out of every input's reach, and the others keep their indices."""
        points = self.points.copy()
        points[sorted(indices)] = _NOWHERE
        return replace(self, points=points)

    def distances(self, features: NDArray[np.float32]) -> NDArray[np.float64]:
        """(inputs, points)."""
        own, points = features.astype(np.float64), self.points.astype(np.float64)
        squares = (own**2).sum(axis=1)[:, None] - 2 * own @ points.T + (points**2).sum(axis=1)
        return np.asarray(np.sqrt(squares.clip(min=0)))

    def outliers(self, features: NDArray[np.float32]) -> list[int]:
        """The indices of the inputs that are out of distribution."""
        near = self.distances(features).min(axis=1) <= self.reach
        return np.flatnonzero(~near).tolist()


@dataclass(frozen=True)
class ReferenceStats:
    """A part is absent where it does not apply."""

    outcomes: CalibrationSet | None = None
    images: KnnOodDetector | None = None
    questions: KnnOodDetector | None = None

    def save(self, folder: Path) -> None:
        parts = {name: part for name, part in asdict(self).items() if isinstance(part, dict)}
        arrays = {f"{name}.{key}": parts[name][key] for name in parts for key in parts[name]}
        stored = {name: one for name, one in arrays.items() if isinstance(one, np.ndarray)}
        (folder / _FILE).write_bytes(save(stored))

    @classmethod
    def load(cls, model: Artefact, task: Task) -> "ReferenceStats":
        arrays = upgraded_experience(model, load(model.read(_FILE)), task)
        outcomes, images, questions = (
            {key.partition(".")[2]: array for key, array in arrays.items() if key.startswith(name)}
            for name in ("outcomes.", "images.", "questions.")
        )
        return cls(
            CalibrationSet(**outcomes) if outcomes else None,
            KnnOodDetector(images["points"], images["reach"]) if images else None,
            KnnOodDetector(questions["points"], questions["reach"]) if questions else None,
        )
