"""From a source to a scored model in one job. Run again, it skips the stages that are finished."""

from contextlib import nullcontext
from functools import partial
from typing import TYPE_CHECKING

from pydantic import BaseModel

from repsnet.data.dataset import KIND, Dataset
from repsnet.data.options import IngestOptions
from repsnet.errors import DamagedError, RepsNetError
from repsnet.evaluation.results import Evaluation
from repsnet.orchestration.cluster import on_cluster, ray_session
from repsnet.orchestration.ingest import ingest
from repsnet.orchestration.nodes import require_shared
from repsnet.orchestration.resources import worker_spec_for
from repsnet.progress import say
from repsnet.settings.load import Flat, Overrides, Preset, as_text, load_settings, parse_overrides
from repsnet.storage import files
from repsnet.storage.artefact import kind_of
from repsnet.storage.holds import holding
from repsnet.workflows.provenance import finished_at, ingest_once, provenance_of

if TYPE_CHECKING:
    from repsnet.training.run import TrainResult


class Pipeline(BaseModel):
    dataset: str
    run: str
    model: str
    skipped: list[str]  # of ingest, train and evaluate
    evaluation: Evaluation


def run_pipeline(
    preset: Preset,
    source: str,
    output: str,
    overrides: Overrides = (),
    *,
    options: IngestOptions,
    split: str = "test",
    local: bool = False,
    overwrite: bool = False,
    address: str | None = None,
) -> Pipeline:
    source, output = files.absolute(source), files.absolute(output)
    overrides = parse_overrides(overrides)
    is_dataset = _check(source, output, overrides, options)
    dataset = source if is_dataset else files.join(output, "dataset")
    run, scores = files.join(output, "run"), files.join(output, "evaluation")
    settings = load_settings(preset, overrides | {"data": dataset, "output": run})
    shared = on_cluster(address) and not local
    skipped = []
    with ray_session(address) if shared else nullcontext():
        if shared:  # before an ingest that may take hours
            require_shared(source, output=output)
            if overwrite or not kind_of(run):
                worker_spec_for(settings.train)

        say(f"[1/3] The dataset, {dataset}")
        job = partial(ingest, source, dataset, options, overwrite=True)
        if is_dataset or not ingest_once(provenance_of(source, options), output, job, overwrite):
            skipped.append("ingest")
        data = Dataset(dataset)
        data.require(split)

        say(f"[2/3] The model, {run}")
        from repsnet.orchestration.train import train

        finished = finished_at(run)
        trained = train(settings, local=local, overwrite=overwrite)
        if finished == finished_at(run):
            skipped.append("train")

        say(f"[3/3] Its scores, {scores}")
        if evaluation := finished_evaluation(scores, trained, data, split):
            skipped.append("evaluate")
        else:
            evaluation = _evaluate(run, dataset, split, scores, shared)
    return Pipeline(
        dataset=dataset, run=run, model=trained.model, skipped=skipped, evaluation=evaluation
    )


def finished_evaluation(
    uri: str, trained: "TrainResult", data: Dataset, split: str
) -> Evaluation | None:
    """The evaluation at `uri`, if it is of this model and index on this data."""
    from repsnet.evaluation.evaluate import read_evaluation
    from repsnet.inference.metadata import predates_index

    if not kind_of(uri) or predates_index(uri, trained.model):
        return None
    earlier = read_evaluation(uri)
    if (earlier.model, earlier.dataset, earlier.split) != (
        trained.fingerprint,
        data.fingerprint,
        split,
    ):
        return None
    say("Reusing the evaluation")
    return earlier


def _check(source: str, output: str, overrides: Flat, options: IngestOptions) -> bool:
    """Refuse arguments that do not go together, and tell whether the source is a dataset."""
    for key, value in overrides.items():
        if key in ("data", "output"):
            raise RepsNetError(f"{key}={as_text(value)}: SOURCE and OUTPUT set this. Leave it out.")
    if kind := kind_of(output):
        raise RepsNetError(f"{output} holds a {kind}. Give the pipeline a folder of its own.")
    if f"{output}/".startswith(f"{source}/"):
        raise RepsNetError(f"{output} lies inside the source. Choose an output outside it.")
    try:
        is_dataset = not files.exists(source) and kind_of(source) == KIND
    except DamagedError:
        return False  # a collection may have a manifest.json of its own
    if is_dataset and options != IngestOptions():
        raise RepsNetError(f"{source} is ingested already. Leave out the flags for ingest.")
    return is_dataset


def _evaluate(run: str, dataset: str, split: str, output: str, shared: bool) -> Evaluation:
    from repsnet.evaluation.evaluate import evaluate
    from repsnet.orchestration.predict import answering

    with holding(dataset) as data, answering((), None) if shared else nullcontext() as answer:
        return evaluate(run, data, split=split, output=output, overwrite=True, answer=answer)
