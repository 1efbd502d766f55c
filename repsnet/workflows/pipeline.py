"""From a source to a scored model in one job. Run again, it skips the stages that are finished.

On a schedule it works in rounds: it takes in newly signed reports, trains, and tries to promote.
"""

from contextlib import ExitStack, nullcontext
from functools import partial
from typing import TYPE_CHECKING

from pydantic import BaseModel

from repsnet.comparison.promotion import Promotion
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
from repsnet.settings.schema import Settings
from repsnet.storage import files
from repsnet.storage.artefact import kind_of
from repsnet.storage.holds import holding
from repsnet.storage.lease import lease
from repsnet.workflows.promote import model_in, promote
from repsnet.workflows.provenance import finished_at, ingest_once, provenance_of
from repsnet.workflows.removals import without_removed

if TYPE_CHECKING:
    from repsnet.training.run import TrainResult


class Pipeline(BaseModel):
    dataset: str
    run: str
    model: str
    skipped: list[str]  # of ingest, train and evaluate
    evaluation: Evaluation
    promotion: Promotion | None = None


def run_pipeline(
    preset: Preset,
    source: str,
    output: str,
    overrides: Overrides = (),
    *,
    options: IngestOptions,
    split: str = "test",
    worklist: str | None = None,
    pacs: str | None = None,
    promote_to: str | None = None,
    local: bool = False,
    overwrite: bool = False,
    address: str | None = None,
) -> Pipeline:
    source, output = files.absolute(source), files.absolute(output)
    promote_to = files.absolute(promote_to) if promote_to else None
    overrides = parse_overrides(overrides)
    is_dataset = _check(source, output, overrides, options, bool(worklist))
    if promote_to:
        _check_registry(promote_to, source, output)
    dataset = source if is_dataset else files.join(output, "dataset")
    in_rounds, stages = bool(worklist or promote_to), 4 if promote_to else 3
    run = files.join(output, "run")
    settings = load_settings(preset, overrides | {"data": dataset, "output": run})
    shared = on_cluster(address) and not local
    with ExitStack() as stack:
        if shared:  # before an ingest that may take hours
            stack.enter_context(ray_session(address))
            require_shared(source, output=output)
            if promote_to:
                require_shared(output=promote_to)
            if overwrite or not kind_of(run):
                worker_spec_for(settings.train)
        rounds = _Rounds(files.join(output, "rounds"), settings, promote_to)
        if in_rounds:  # a job that outlasts the schedule's interval turns the next one away
            stack.enter_context(lease(rounds.uri))

        say(f"[1/{stages}] The dataset, {dataset}")
        made = finished_at(dataset)
        if not is_dataset:
            job = partial(ingest, source, dataset, options, overwrite=True)
            ingest_once(provenance_of(source, options), output, job, overwrite)
        # A round that was cut short goes on, or each retry would start afresh with one more report.
        if worklist and (overwrite or not rounds.is_unfinished()):
            _add_signed_reports(worklist, pacs, dataset, options)
        skipped = ["ingest"] * (made == finished_at(dataset))
        dataset = rounds.training_data()
        data = Dataset(dataset)
        data.require(split)

        folder = rounds.folder_for(overwrite) if in_rounds else output
        run, scores = files.join(folder, "run"), files.join(folder, "evaluation")
        say(f"[2/{stages}] The model, {run}")
        from repsnet.orchestration.train import train

        finished = finished_at(run)
        settings = settings.model_copy(update={"data": dataset, "output": run})
        trained = train(settings, local=local, overwrite=overwrite)
        if finished == finished_at(run):
            skipped.append("train")

        say(f"[3/{stages}] Its scores, {scores}")
        if evaluation := finished_evaluation(scores, trained, data, split):
            skipped.append("evaluate")
        else:
            evaluation = _evaluate(run, dataset, split, scores, shared)

        promotion = None
        if promote_to:
            say(f"[4/4] Its promotion, to {promote_to}")
            promotion = promote(run, promote_to, dataset, to=promote_to, on_ray=shared)
            record = promotion.model_dump_json(indent=1).encode()
            files.write_bytes(files.join(folder, "promotion.json"), record)
    return Pipeline(
        dataset=dataset,
        run=run,
        model=trained.model,
        skipped=skipped,
        evaluation=evaluation,
        promotion=promotion,
    )


class _Rounds:
    """Numbered folders, each with a run and its evaluation. New data or settings start the next."""

    def __init__(self, uri: str, settings: Settings, registry: str | None) -> None:
        self.uri, self._settings, self._registry = uri, settings, registry

    def training_data(self) -> str:
        """The dataset, less removed patients: each round would otherwise learn them again."""
        dataset, model = str(self._settings.data), self._registry and model_in(self._registry)
        if not model:
            return dataset
        return without_removed(dataset, model, files.join(self.uri, "dataset"))

    def is_unfinished(self) -> bool:
        last = self._folder()
        return not kind_of(files.join(last, "evaluation")) and self._fits(last)

    def folder_for(self, afresh: bool) -> str:
        last = self._folder()
        return last if not afresh and self._fits(last) else self._folder(1)

    def _folder(self, later: int = 0) -> str:
        numbers = (int(name) for name in files.list_folders(self.uri) if name.isdecimal())
        return files.join(self.uri, f"{max(numbers, default=0) + later:04d}")

    def _fits(self, folder: str) -> bool:
        """Whether its run began with these settings, and with the dataset as it is now."""
        from repsnet.training.run import read_start, resumed_settings, with_absolute_paths

        run, settings = files.join(folder, "run"), with_absolute_paths(self._settings)
        if not (started := read_start(run)):
            return False
        data = Dataset(self.training_data())
        try:
            resumed_settings(run, started, settings, data)
        except RepsNetError:
            return False
        return True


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


def _check(
    source: str, output: str, overrides: Flat, options: IngestOptions, appends: bool
) -> bool:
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
    if is_dataset and (options.resplit if appends else options != IngestOptions()):
        raise RepsNetError(f"{source} is ingested already. Leave out the flags for ingest.")
    return is_dataset


def _add_signed_reports(
    worklist: str, pacs: str | None, dataset: str, options: IngestOptions
) -> None:
    from repsnet.clinical.training_source import signed_reports

    appending = IngestOptions(append=True, skip_bad=options.skip_bad, id_key=options.id_key)
    ingest(signed_reports(worklist, pacs), dataset, appending)


def _check_registry(uri: str, source: str, output: str) -> None:
    own = [source, *(files.join(output, name) for name in ("dataset", "rounds"))]
    if uri == output or any(f"{uri}/".startswith(f"{folder}/") for folder in own):
        raise RepsNetError(
            f"--promote-to {uri} is the pipeline's source or output. Give a folder of its own, "
            f"such as {files.join(output, 'production')}."
        )
    model_in(uri)


def _evaluate(run: str, dataset: str, split: str, output: str, shared: bool) -> Evaluation:
    from repsnet.evaluation.evaluate import evaluate
    from repsnet.orchestration.predict import answering

    with holding(dataset) as data, answering((), None) if shared else nullcontext() as answer:
        return evaluate(run, data, split=split, output=output, overwrite=True, answer=answer)
