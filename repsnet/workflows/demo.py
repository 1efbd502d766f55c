"""The whole path in one go: ingest, train, index, evaluate, serve and ask."""

import os
import shlex
import shutil
import sysconfig
import tempfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import BaseModel

from repsnet.data.dataset import Dataset
from repsnet.data.ingest import IngestOptions, ingest
from repsnet.data.phantom_follow_up import write_follow_up_phantoms
from repsnet.data.phantom_series import write_series_phantoms
from repsnet.data.phantoms import write_phantoms
from repsnet.data.schema import CAPTION_QUESTION
from repsnet.errors import RepsNetError
from repsnet.evaluation.results import Evaluation
from repsnet.inference.replies import Reply
from repsnet.orchestration.cluster import ray_session
from repsnet.progress import say
from repsnet.serving.auth import KEY_VARIABLE
from repsnet.settings.load import Overrides, Preset, load_settings, parse_overrides
from repsnet.storage import files
from repsnet.workflows.demo_study import choose_case, save_study
from repsnet.workflows.pipeline import finished_evaluation
from repsnet.workflows.provenance import Provenance, ingest_once, provenance_of

if TYPE_CHECKING:
    from repsnet.training.run import TrainResult

PHANTOM_STUDIES = 490
WORKLIST_STUDIES = 12
_MOST_QUESTIONS = 4
_UNSEEN = 1  # a seed of phantoms; the model is trained on 0


@dataclass(frozen=True)
class _Phantoms:
    draw: Callable[[Path, int], Path]
    count: int
    preset: str


_PHANTOMS = {
    "phantoms": _Phantoms(write_phantoms, PHANTOM_STUDIES, "phantom"),
    "pairs": _Phantoms(write_follow_up_phantoms, 588, "phantom-follow-up"),
    "volumes": _Phantoms(partial(write_series_phantoms, kind="volume"), 150, "phantom-series"),
    "clips": _Phantoms(partial(write_series_phantoms, kind="clip"), 150, "phantom-series"),
}


class Demo(BaseModel):
    dataset: str
    run: str
    preset: str
    synthetic: bool
    evaluation: Evaluation
    study: str  # the held-out study that the server was asked about
    images: list[str]
    context: str | None
    earlier: list[str] = []  # the images of the patient's earlier study
    earlier_report: str | None = None
    references: dict[str, str]  # by question
    reply: Reply
    commands: list[str]  # to serve the model and to ask it again
    worklist: str | None = None  # its database


def run_demo(
    source: str | None,
    *,
    output: str | None = None,
    preset: Preset | None = None,
    studies: int | None = None,
    phantoms: str | None = None,
    overrides: Overrides = (),
    overwrite: bool = False,
    worklist: bool = False,
    while_serving: Callable[[Demo, str], None] | None = None,
) -> Demo:
    """Run the demo, reusing the stages that an earlier call finished in the same folder.

    `while_serving` gets the result and the server's URL, and the server runs until it returns.
    """
    if worklist and source is not None:
        raise RepsNetError(
            "--worklist shows phantoms, and takes no SOURCE. For your own studies, run "
            "`repsnet serve RUN --worklist FILE`."
        )
    if worklist and os.environ.get(KEY_VARIABLE):
        raise RepsNetError(f"--worklist is for the one local user. Unset {KEY_VARIABLE}.")
    if studies is not None and (source is not None or studies < 1):
        raise RepsNetError("--studies is how many phantoms to draw: above 0, and with no SOURCE.")
    if phantoms and (phantoms not in _PHANTOMS or source is not None or worklist):
        raise RepsNetError("--phantoms is pairs, volumes or clips, with no SOURCE or --worklist.")
    source, kind = None if source is None else files.absolute(source), phantoms or "phantoms"
    name = Path(source).stem if source else "worklist" if worklist else kind
    folder = files.absolute(output or f"repsnet-demo/{name}")
    if files.is_remote(folder):
        raise RepsNetError(f"{folder}: the demo writes to this machine. Give a local --output.")
    dataset, run = files.join(folder, "dataset"), files.join(folder, "run")
    overrides = parse_overrides(overrides) | {"data": dataset, "output": run}
    if worklist and not preset:  # the list shows planned findings, and is sorted by them
        overrides = {"model.findings.derive": True} | overrides
    if preset:
        load_settings(preset, overrides)  # a typing mistake should not cost an ingest

    _ingest(source, kind, studies or _PHANTOMS[kind].count, folder, dataset, overwrite)
    data = Dataset(dataset)
    data.require("test")
    preset = preset or (_PHANTOMS[kind].preset if source is None else choose_preset(data))
    settings = load_settings(preset, overrides)
    preset = preset if isinstance(preset, str) else settings.name
    case = choose_case(data)
    images = save_study(data, case.study, Path(folder, "study"), "image")
    earlier, earlier_report = [], case.study.earlier.report if case.study.earlier else None
    if case.study.earlier and images[0].suffix != ".zip":  # two zips would be of two patients
        earlier = save_study(data, case.study.earlier.study, Path(folder, "study"), "earlier")
    asked = () if source is None else case.examples[:_MOST_QUESTIONS]  # none: a whole report
    questions = [example.question for example in asked]

    from repsnet.orchestration.train import train
    from repsnet.serving.client import ask
    from repsnet.serving.server import running_server
    from repsnet.serving.worklist.config import WorklistConfig

    say(f"[2/4] Training and indexing `{preset}` on an embedded Ray")
    with ray_session("local"):
        trained = train(settings, overwrite=overwrite)
        evaluation = _evaluate(trained, data, files.join(folder, "evaluation"))
        say("[4/4] Serving the model and asking it about a held-out study")
        database = post_phantoms(files.join(folder, "worklist.db"), overwrite) if worklist else None
        config = WorklistConfig(database=database) if database else None
        with running_server(run, port=0, worklist=config) as server:
            context = case.study.context
            reply = ask(
                server.url,
                images,
                questions,
                context,
                earlier=earlier,
                earlier_report=earlier_report,
            )
            demo = Demo(
                dataset=dataset,
                run=run,
                preset=preset,
                synthetic=data.synthetic,
                evaluation=evaluation,
                study=case.study.id,
                images=list(map(str, images)),
                context=context,
                earlier=list(map(str, earlier)),
                earlier_report=earlier_report,
                references={example.question: example.answer for example in case.examples},
                reply=reply,
                commands=_commands(
                    run,
                    database,
                    {"image": images, "earlier": earlier},
                    {
                        "question": next(iter(questions), None),
                        "context": context,
                        "earlier_report": earlier_report,
                    },
                ),
                worklist=database,
            )
            if while_serving:
                while_serving(demo, server.url)
    return demo


def post_phantoms(database: str, afresh: bool) -> str:
    """Put new phantoms on a worklist, as DICOM. A list that has studies keeps its reader's work."""
    from repsnet.clinical.schemas import Query, User
    from repsnet.clinical.worklist import Worklist
    from repsnet.data.dicom_phantoms import write_dicom_phantoms

    for suffix in ("", "-wal", "-shm") if afresh else ():
        files.remove(database + suffix)
    with closing(Worklist(database)) as store, tempfile.TemporaryDirectory() as drawn:
        listed = {it.tags.get("AccessionNumber") for it in store.page(Query(show="all")).items}
        for study in write_dicom_phantoms(Path(drawn), WORKLIST_STUDIES, _UNSEEN):
            if study.accession not in listed:
                images = [(path.read_bytes(), path.name) for path in study.files]
                store.intake.post(images, User(id="demo", name="The demo"))
    return database


def choose_preset(data: Dataset) -> str:
    generated = {
        example.question
        for case in data.cases("train")
        for example in case.examples
        if example.kind == "open"
    }
    if not generated:
        return "vqa-small"
    return "caption-small" if generated == {CAPTION_QUESTION} else "report-small"


def _ingest(
    source: str | None, kind: str, studies: int, folder: str, dataset: str, overwrite: bool
) -> None:
    def job() -> None:
        with tempfile.TemporaryDirectory(prefix="repsnet-") as drawn:
            ingest(source or _PHANTOMS[kind].draw(Path(drawn), studies), dataset, overwrite=True)

    if source:
        provenance = provenance_of(source, IngestOptions())
        say(f"[1/4] Ingesting {source}")
    else:
        provenance = Provenance(source=f"{studies} synthetic {kind}")
        say(f"[1/4] Drawing and ingesting {provenance.source}: pictures of no real patient")
    ingest_once(provenance, folder, job, overwrite)


def _evaluate(trained: "TrainResult", data: Dataset, output: str) -> Evaluation:
    from repsnet.evaluation.evaluate import evaluate

    say(f"[3/4] Evaluating on {data.splits['test']:,} held-out examples")
    earlier = finished_evaluation(output, trained, data, "test")
    return earlier or evaluate(trained.run, data.uri, output=output, overwrite=True)


def _commands(
    run: str,
    database: str | None,
    images: Mapping[str, Sequence[Path]],
    texts: Mapping[str, str | None],
) -> list[str]:
    curl = ["curl", "http://127.0.0.1:8000/v1/answer"]
    for field, paths in images.items():
        curl += [word for path in paths for word in ("-F", f"{field}=@{_nearby(path)}")]
    # Unlike -F, --form-string never takes text that starts with @ or < for a file's name.
    for field, text in texts.items():
        curl += ["--form-string", f"{field}={text}"] if text else []
    script = Path(sysconfig.get_path("scripts"), "repsnet")
    # After `make demo` the environment is not active, so the bare name would not be found.
    program = "repsnet" if shutil.which("repsnet") or not script.exists() else _nearby(script)
    listed = ["--worklist", _nearby(Path(database))] if database else []
    return [shlex.join([program, "serve", _nearby(Path(run)), *listed]), shlex.join(curl)]


def _nearby(path: Path) -> str:
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)
