"""Checkpoints in safetensors and JSON. Under FSDP2 each worker writes its own shard of one.

Any checkpoint resumes on any number of workers, sharded or not.
"""

import hashlib
import re
from collections import defaultdict
from contextlib import ExitStack
from dataclasses import dataclass, field

import torch
from pydantic import BaseModel
from safetensors.torch import load, save, save_file
from torch import Tensor, nn
from torch.distributed.tensor import DTensor, distribute_tensor

from repsnet.distributed import DistContext
from repsnet.errors import DamagedError
from repsnet.inference.metadata import Epoch
from repsnet.progress import warn
from repsnet.storage.artefact import kind_of, open_artefact, stage_artefact
from repsnet.storage.files import erase_tree, join, list_files, write_bytes

KIND, VERSION = "checkpoint", 2
_UNSHARDED_VERSION = 1  # version 2 adds a file for each worker, with its rows of sharded tensors
_PARTS = ("weights", "best", "optimiser", "prior", "average")
_KEPT = 2  # the older one stands in if the newer is damaged

Weights = dict[str, Tensor]


class TrainState(BaseModel):
    """The step is the schedule's place, the place in the data and the random state at once:
    each of those is drawn from the seed and the step's number."""

    history: list[Epoch] = []
    step: int = 0  # steps done in the epoch under way
    loss_sums: list[float] = []  # and their losses
    seconds: float = 0
    best_epoch: int = 0  # 0: no epoch has beaten `best_score`
    best_score: float | None = None
    finished: bool = False
    scaler: dict[str, int | float] = {}


@dataclass(frozen=True)
class Checkpoint:
    state: TrainState
    best: Weights
    weights: Weights = field(default_factory=dict)
    optimiser: dict[int, Weights] = field(default_factory=dict)
    prior: Weights = field(default_factory=dict)  # keys from weights that have since moved on
    average: Weights = field(default_factory=dict)


def trainable_state_dict(model: nn.Module) -> Weights:
    """A copy of what training changes. Frozen weights come from their backbone again."""
    stored = model.state_dict().keys()
    tensors = {name: p for name, p in model.named_parameters() if p.requires_grad} | {
        name: buffer for name, buffer in model.named_buffers() if name in stored
    }
    return {name: tensor.detach().to("cpu", copy=True) for name, tensor in tensors.items()}


def sharded_like(parameter: Tensor, whole: Tensor) -> Tensor:
    """This worker's rows of a tensor of the parameter's shape, if the parameter is sharded."""
    if not isinstance(parameter, DTensor) or whole.shape != parameter.shape:
        return whole
    mesh, placements = parameter.device_mesh, parameter.placements
    return distribute_tensor(whole, mesh, placements, src_data_rank=None)


def save_checkpoint(folder: str, step: int, checkpoint: Checkpoint, writers: DistContext) -> None:
    """All `writers` call this. The main one writes the manifest, once every shard is there."""
    moments = {
        f"{number}.{name}": tensor
        for number, tensors in checkpoint.optimiser.items()
        for name, tensor in tensors.items()
    }
    whole: dict[str, Weights] = {part: {} for part in _PARTS}
    shard: Weights = {}
    for part in _PARTS:
        for key, tensor in (moments if part == "optimiser" else getattr(checkpoint, part)).items():
            if isinstance(tensor, DTensor):
                shard[f"{part}/{key}"] = tensor.to_local().cpu().contiguous()
            elif writers.is_main:
                whole[part][key] = tensor.cpu().contiguous()
    uri, version = join(folder, f"step-{step:09d}"), VERSION if shard else _UNSHARDED_VERSION
    with ExitStack() as stack:
        staging, shards = None, []
        if writers.is_main:
            staging = stack.enter_context(stage_artefact(uri, KIND, version, overwrite=True))
        if shard:
            [target] = writers.gather([staging.uri] if staging else [])
            name, data = f"shard-{writers.rank:05d}.safetensors", save(shard)
            write_bytes(join(target, name), data)
            shards = writers.gather([(name, hashlib.sha256(data).hexdigest(), len(data))])
        if staging is None:
            return
        for written in shards:
            staging.adopt(*written)
        state = checkpoint.state.model_dump_json(indent=1)
        (staging.folder / "state.json").write_text(state, "utf-8")
        for part, tensors in whole.items():
            save_file(tensors, staging.folder / f"{part}.safetensors")
    for old in _newest_first(folder)[_KEPT:]:
        erase_tree(old)


def newest_checkpoint(folder: str, dist: DistContext) -> Checkpoint | None:
    """With whole tensors. The main worker picks it, so that all go on from the same step."""
    uri, checkpoint = _newest_whole(folder) if dist.is_main else (None, None)
    uri = dist.gather([uri])[0]
    if uri and not dist.is_main:
        checkpoint = _load(uri)
    dist.barrier()  # all have read it before the main worker can prune it
    return checkpoint


def _newest_whole(folder: str) -> tuple[str | None, Checkpoint | None]:
    for uri in _newest_first(folder):
        try:
            if kind_of(uri):  # otherwise its writer was killed
                return uri, _load(uri)
        except DamagedError:
            warn(f"the checkpoint {uri} is damaged, so training goes on from before it.")
        erase_tree(uri)
    return None, None


def _newest_first(folder: str) -> list[str]:
    tops = {name.partition("/")[0] for name in list_files(folder)}
    return [join(folder, top) for top in sorted(tops)[::-1] if re.fullmatch(r"step-\d{9}", top)]


def _load(uri: str) -> Checkpoint:
    artefact = open_artefact(uri, KIND, VERSION)

    def read(name: str) -> Weights:
        # Cloned into aligned memory.
        return {key: tensor.clone() for key, tensor in load(artefact.read(name)).items()}

    parts = {part: read(f"{part}.safetensors") for part in _PARTS}
    rows: defaultdict[str, list[Tensor]] = defaultdict(list)
    for shard in artefact.names("shard-"):
        for key, tensor in read(shard).items():
            rows[key].append(tensor)
    for key in list(rows):
        part, name = key.split("/", 1)
        parts[part][name] = torch.cat(rows.pop(key))
    optimiser: dict[int, Weights] = {}
    for key, tensor in parts.pop("optimiser").items():
        number, name = key.split(".")
        optimiser.setdefault(int(number), {})[name] = tensor
    state = TrainState.model_validate_json(artefact.read("state.json"))
    return Checkpoint(state, optimiser=optimiser, **parts)
