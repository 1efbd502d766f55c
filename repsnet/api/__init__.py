"""The Python API: one function for each job. Each imports what it needs only when called."""

from repsnet.api.cluster import backbones, doctor
from repsnet.api.data import ingest, inspect, score
from repsnet.api.findings import label_findings, suggest_findings
from repsnet.api.models import evaluate, import_model, load, predict, train
from repsnet.api.pipelines import demo, pipeline, promote, rollback
from repsnet.api.serving import index, serve
from repsnet.api.sweeps import compare, dashboard, sweep

__all__ = [
    "backbones",
    "compare",
    "dashboard",
    "demo",
    "doctor",
    "evaluate",
    "import_model",
    "index",
    "ingest",
    "inspect",
    "label_findings",
    "load",
    "pipeline",
    "predict",
    "promote",
    "rollback",
    "score",
    "serve",
    "suggest_findings",
    "sweep",
    "train",
]
