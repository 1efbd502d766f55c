"""Train, evaluate and serve models that answer questions about medical images."""

from importlib import import_module
from typing import TYPE_CHECKING

from repsnet import api
from repsnet.api import *  # noqa: F403
from repsnet.errors import RepsNetError as RepsNetError

__version__ = "0.1.0"

# The public types. Each is imported on first use, so that `import repsnet` and `repsnet --help`
# load neither PyTorch nor pydantic. Type checkers read the first list, and Python the second.
if TYPE_CHECKING:
    from repsnet.comparison.promotion import Promotion as Promotion
    from repsnet.comparison.results import Comparison as Comparison
    from repsnet.data.schema import Kind as Kind
    from repsnet.data.summary import DatasetSummary as DatasetSummary
    from repsnet.evaluation.results import Evaluation as Evaluation
    from repsnet.evaluation.results import Scores as Scores
    from repsnet.findings.labelling import Labels as Labels
    from repsnet.findings.suggest.draft import Suggestion as Suggestion
    from repsnet.inference.describe import ModelSummary as ModelSummary
    from repsnet.inference.index_ops import IndexChange as IndexChange
    from repsnet.inference.inputs import StudyInput as StudyInput
    from repsnet.inference.predictions import Predictions as Predictions
    from repsnet.inference.predictor import Predictor as Predictor
    from repsnet.inference.replies import Answer as Answer
    from repsnet.inference.replies import Reply as Reply
    from repsnet.inference.replies import Report as Report
    from repsnet.inference.replies import Section as Section
    from repsnet.inference.replies import Sentence as Sentence
    from repsnet.inference.replies import Similar as Similar
    from repsnet.inference.templates import Template as Template
    from repsnet.models.encoders.download import BackboneMirror as BackboneMirror
    from repsnet.models.encoders.snapshots import BackboneSnapshot as BackboneSnapshot
    from repsnet.orchestration.doctor import Diagnosis as Diagnosis
    from repsnet.retrieval.io import IndexSummary as IndexSummary
    from repsnet.serving.server import Server as Server
    from repsnet.serving.worklist.config import WorklistConfig as WorklistConfig
    from repsnet.settings.load import Overrides as Overrides
    from repsnet.settings.load import Preset as Preset
    from repsnet.settings.schema import Settings as Settings
    from repsnet.storage.files import Uri as Uri
    from repsnet.sweeps.results import Dashboard as Dashboard
    from repsnet.sweeps.results import SweepResult as SweepResult
    from repsnet.training.importing import ImportResult as ImportResult
    from repsnet.training.run import TrainResult as TrainResult
    from repsnet.workflows.demo import Demo as Demo
    from repsnet.workflows.pipeline import Pipeline as Pipeline
    from repsnet.workflows.promote import Rollback as Rollback
else:
    _MODULES = {
        "Comparison": "comparison.results",
        "Kind": "data.schema",
        "DatasetSummary": "data.summary",
        "Evaluation": "evaluation.results",
        "Scores": "evaluation.results",
        "Suggestion": "findings.suggest.draft",
        "Labels": "findings.labelling",
        "ModelSummary": "inference.describe",
        "IndexChange": "inference.index_ops",
        "StudyInput": "inference.inputs",
        "Predictions": "inference.predictions",
        "Predictor": "inference.predictor",
        "Answer": "inference.replies",
        "Reply": "inference.replies",
        "Report": "inference.replies",
        "Section": "inference.replies",
        "Sentence": "inference.replies",
        "Similar": "inference.replies",
        "Template": "inference.templates",
        "BackboneMirror": "models.encoders.download",
        "BackboneSnapshot": "models.encoders.snapshots",
        "Demo": "workflows.demo",
        "Diagnosis": "orchestration.doctor",
        "Pipeline": "workflows.pipeline",
        "Promotion": "comparison.promotion",
        "Rollback": "workflows.promote",
        "IndexSummary": "retrieval.io",
        "Server": "serving.server",
        "WorklistConfig": "serving.worklist.config",
        "Overrides": "settings.load",
        "Preset": "settings.load",
        "Settings": "settings.schema",
        "Uri": "storage.files",
        "Dashboard": "sweeps.results",
        "SweepResult": "sweeps.results",
        "ImportResult": "training.importing",
        "TrainResult": "training.run",
    }
    __all__ = sorted([*api.__all__, *_MODULES, "RepsNetError"])

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module 'repsnet' has no attribute {name!r}")
        return getattr(import_module(f"repsnet.{_MODULES[name]}"), name)

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
