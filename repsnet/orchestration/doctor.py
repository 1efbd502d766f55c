"""Checks, from every node, what a long job would otherwise find out late."""

import os
import secrets
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from pydantic import BaseModel, computed_field

from repsnet.errors import RepsNetError
from repsnet.models.families import family_of
from repsnet.orchestration import checks
from repsnet.orchestration.capacity import can_grow
from repsnet.orchestration.checks import Card
from repsnet.orchestration.cluster import ray_session
from repsnet.orchestration.nodes import Node, live_nodes, start_on
from repsnet.orchestration.resources import worker_spec_for
from repsnet.progress import say
from repsnet.settings.schema import Settings
from repsnet.storage import files, retry
from repsnet.storage.artefact import discard
from repsnet.training.memory_estimate import GIB, MemoryEstimate, MemoryEstimator
from repsnet.training.run import with_absolute_paths
from repsnet.training.stand_in import IMAGES

_DRIVER = "driver"
_NODE_SECONDS = 900  # a node may have to download a large backbone
_STORE_SECONDS = 10  # a job would wait out an outage; this reports it

_CheckList = list[tuple[str, Callable[[], str]]]


class Check(BaseModel):
    node: str
    name: str
    ok: bool
    detail: str


class Diagnosis(BaseModel):
    nodes: int
    checks: list[Check]
    warnings: list[str]
    memory: MemoryEstimate | None = None  # of a worker, with `train.gpu`

    @computed_field  # type: ignore[prop-decorator]
    @property
    def ok(self) -> bool:
        return all(check.ok for check in self.checks)


@dataclass
class _NodeReport:
    checks: list[Check] = field(default_factory=list)
    cards: list[Card] = field(default_factory=list)


def diagnose(
    settings: Settings, storage: Sequence[str] = (), address: str | None = None
) -> Diagnosis:
    """Run every check. A failed one is reported, not raised, and never hides the others."""
    given = (settings.output, settings.train.feature_cache, *storage)
    folders = list(dict.fromkeys(files.absolute(folder) for folder in given if folder))
    settings = with_absolute_paths(settings)
    probes: dict[str, str] = {}
    with ray_session(address), ExitStack() as stack:

        def mark(folder: str) -> str:
            probes[folder] = stack.enter_context(_probe(folder))
            return f"writes in {folder}"

        todo: _CheckList = [("capacity", lambda: f"can give {worker_spec_for(settings.train)}")]
        found = _run(_DRIVER, todo + [("storage", partial(mark, folder)) for folder in folders])
        nodes = live_nodes()
        say(f"checking {len(nodes)} node{'s' * (len(nodes) != 1)}")
        reports = [*_from_nodes(nodes, partial(_examine, settings, checks.installed(), probes))]
        warnings = ["Nodes that the autoscaler adds later were not checked."] * can_grow()
    if not folders:
        warnings.append("No folder was checked for writing. Add output=RUN, or --storage FOLDER.")
    diagnosis = Diagnosis(nodes=len(nodes), checks=found, warnings=warnings)
    if settings.train.gpu:
        cards = [card for report in reports for card in report.cards]
        diagnosis.checks += _run(
            _DRIVER, [("memory", partial(_memory, settings, cards, diagnosis))]
        )
    diagnosis.checks += (check for report in reports for check in report.checks)
    return diagnosis


def _memory(settings: Settings, cards: Sequence[Card], diagnosis: Diagnosis) -> str:
    """Compare a worker's estimate with the smallest card, since Ray may give it any."""
    say("estimating a worker's GPU memory")
    try:
        estimator = MemoryEstimator.of(settings)
    except (RuntimeError, LookupError, ValueError) as error:
        # A network that is steered by its own values may train well, and still fail on zeros.
        cause = str(error).strip().partition("\n")[0][:160].rstrip(".")
        diagnosis.warnings.append(f"This model's memory cannot be told from a dry run ({cause}).")
        return "not estimated"
    diagnosis.memory = estimator.estimate
    if not settings.data:
        diagnosis.warnings.append(
            f"The memory is that of studies with {IMAGES} images and the longest texts. Add "
            "data=DATASET to estimate it for yours."
        )
    needs = f"a worker needs about {estimator.estimate}"
    if not cards:
        diagnosis.warnings.append("No usable GPU is up, so the memory was compared with none.")
        return needs
    card = min(cards, key=lambda one: one.memory)
    estimator.require_fit(card.memory, card.name)
    return f"{needs}, and {card.name} has {card.memory / GIB:.1f} GiB"


@contextmanager
def _probe(folder: str) -> Iterator[str]:
    """A folder for the nodes to work in. A local one that does not exist yet is not made."""
    if not files.is_remote(folder):
        folder = str(next(p for p in (Path(folder), *Path(folder).parents) if os.path.lexists(p)))
    probe = files.join(folder, f".doctor-{secrets.token_hex(6)}")
    try:
        files.write_bytes(files.join(probe, checks.MARKER), b"")
        yield probe
    finally:
        discard(probe)


def _from_nodes(
    nodes: Sequence[Node], examine: Callable[[Node], _NodeReport]
) -> Iterator[_NodeReport]:
    import ray

    deadline = time.monotonic() + _NODE_SECONDS
    for node, task in [(node, start_on(node, partial(examine, node))) for node in nodes]:
        try:
            yield ray.get(task, timeout=max(1, deadline - time.monotonic()))
        except ray.exceptions.GetTimeoutError:
            ray.cancel(task, force=True)
            detail = f"no reply in {_NODE_SECONDS} s. Check the node's load and its network."
            yield _NodeReport([Check(node=node.name, name="runs", ok=False, detail=detail)])
        except ray.exceptions.RayError as error:
            cause = str(error).strip().splitlines()[-1][:200].rstrip(".")
            detail = f"the checks did not run ({cause}). Check that repsnet is installed there."
            yield _NodeReport([Check(node=node.name, name="runs", ok=False, detail=detail)])


def _examine(
    settings: Settings, versions: Mapping[str, str], probes: Mapping[str, str], node: Node
) -> _NodeReport:
    cards: list[Card] = []

    def devices() -> str:
        cards.extend(checks.cards(node.gpus))
        return checks.devices(node.cpus, cards)

    inputs = ((settings.data, "dataset"), (settings.warm_start, "model"))
    todo: _CheckList = [
        ("versions", partial(checks.versions, versions)),
        ("devices", devices),
        *[("compiler", checks.compiler)] * bool(node.gpus),
        ("disk", checks.scratch),
        *(("storage", partial(checks.readable, uri, kind)) for uri, kind in inputs if uri),
        *(("storage", partial(checks.writable, *pair)) for pair in probes.items()),
        *(
            ("backbone", partial(checks.backbone, source, settings.backbones))
            for source in family_of(settings).backbones(settings)
        ),
    ]
    return _NodeReport(_run(node.name, todo), cards)


def _run(node: str, todo: _CheckList) -> list[Check]:
    found = []
    for name, check in todo:
        try:
            with retry.at_most(_STORE_SECONDS):
                found.append(Check(node=node, name=name, ok=True, detail=check()))
        except RepsNetError as error:
            found.append(Check(node=node, name=name, ok=False, detail=str(error)))
    return found
