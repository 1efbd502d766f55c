"""The training loop, the same for every family and on one worker or many."""

import math
import time
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from operator import add
from typing import Any, Literal

import torch

from repsnet import preemption
from repsnet.distributed import DistContext
from repsnet.errors import RepsNetError
from repsnet.inference.metadata import Epoch
from repsnet.models.batch import Batch
from repsnet.models.interface import Objective
from repsnet.progress import Progress, duration, say
from repsnet.retrieval.index import AnswerIndex
from repsnet.training.checkpoint import (
    Checkpoint,
    TrainState,
    Weights,
    newest_checkpoint,
    save_checkpoint,
    sharded_like,
    trainable_state_dict,
)
from repsnet.training.data import TrainLoader
from repsnet.training.distributed import DataParallel
from repsnet.training.optim import EMA, make_optimiser, precision, schedule
from repsnet.training.validation import RetrievalMemory

_WORK_PER_SAVE = 10  # a slow save is made less often, to keep saving under a tenth of the time
_UNREAD_STEPS = 50  # whose losses may stay on a GPU, since reading them waits for it


@dataclass(frozen=True)
class Phase:
    """A run of epochs with one objective, one optimiser and its own checkpoints."""

    name: str
    stage: Literal["select", "refit"]
    objective: Objective
    loader: TrainLoader
    memory: RetrievalMemory
    epochs: int  # the length of the schedule
    last_epoch: int  # a refit stops where validation did, on the same schedule
    validate: Callable[[], dict[str, float]] | None = None
    learning_rate: float | None = None
    score_to_beat: float | None = None


class Trainer:
    """Runs one phase, from its checkpoint if there is one, and leaves the best weights loaded."""

    def __init__(self, parallel: DataParallel, phase: Phase) -> None:
        model, dist = parallel.model, parallel.dist
        self._parallel, self._model, self._phase, self._dist = parallel, model, phase, dist
        self._settings = model.settings.train
        self._parameters = [p for p in model.parameters() if p.requires_grad]
        self._optimiser = make_optimiser(model, phase.learning_rate)
        self._dtype = precision(self._settings, dist.device)
        self._scaler = torch.GradScaler(dist.device.type, enabled=self._dtype == torch.float16)
        self._state = TrainState(best_score=phase.score_to_beat)
        self._best = trainable_state_dict(model)
        self._keys: torch.Tensor | None = None  # of the epoch's retrieval
        self._index: AnswerIndex | None = None
        self._steps = phase.loader.sampler.steps
        self._ema = EMA(model, self._settings.average_epochs * self._steps)
        self._next_save = time.monotonic() + self._settings.checkpoint_seconds
        self._unread: list[torch.Tensor] = []  # the last steps' losses
        # Another objective may sample text, which must not be tried with diverged weights.
        defers = dist.device.type != "cpu" and phase.objective is model
        self._most_unread = _UNREAD_STEPS if defers else 1

    def run(self, checkpoints: str, on_epoch: Callable[[list[Epoch]], None]) -> TrainState:
        """Raises `Preempted`, with a checkpoint saved, once any worker has had notice."""
        self._resume(checkpoints)
        with preemption.listening():
            self._train(checkpoints, on_epoch)
        self._model.load_state_dict(self._best, strict=False)
        self._model.eval()
        return self._state

    def _train(self, checkpoints: str, on_epoch: Callable[[list[Epoch]], None]) -> None:
        phase, state = self._phase, self._state
        progress = Progress(phase.name, phase.last_epoch * self._steps, self._steps_done)
        while not state.finished:
            self._train_epoch(checkpoints, progress)
            with self._ema.loaded():
                epoch = self._validate()
                self._keep_if_best(epoch)
            state.history.append(epoch)
            state.step, state.loss_sums, state.seconds, self._keys = 0, [], 0, None
            stale = epoch.epoch - state.best_epoch >= (self._settings.patience or math.inf)
            state.finished = epoch.epoch == phase.last_epoch or stale
            preempted = self._save_if_due(checkpoints)
            if self._dist.is_main:
                time_left = "" if state.finished else progress.time_left()
                say(_summary(phase, epoch, self._settings.select, time_left))
            on_epoch(state.history)
            if preempted:
                raise preemption.Preempted

    @property
    def _steps_done(self) -> int:
        return len(self._state.history) * self._steps + self._state.step

    def _train_epoch(self, checkpoints: str, progress: Progress) -> None:
        phase, state = self._phase, self._state
        epoch, start = len(state.history) + 1, time.monotonic() - state.seconds
        self.start_epoch()
        sampler = phase.loader.sampler
        sampler.set_epoch(f"{self._model.settings.seed} {phase.name} {epoch}", state.step)
        state.loss_sums = state.loss_sums or [0.0] * len(phase.objective.loss_names)
        for batches in phase.loader:
            self._unread.append(self._step(batches, sampler.global_batch(state.step)[0].seed))
            state.step += 1
            self._ema.add(self._steps_done)
            if len(self._unread) == self._most_unread or state.step == self._steps:
                self._read_losses()
            state.seconds = time.monotonic() - start
            if self._save_if_due(checkpoints):
                raise preemption.Preempted
            progress.advance()

    def start_epoch(self) -> None:
        """Embed the training answers again. An epoch that resumes keeps the keys it began with."""
        model, memory = self._model, self._phase.memory
        if model.retrieves and model.settings.model.prior.source == "retrieved":
            if self._keys is None:
                with self._parallel.inference():
                    self._keys = torch.from_numpy(memory.keys())
            self._index = memory.index(self._keys.numpy())
        model.train()

    def _validate(self) -> Epoch:
        phase, state = self._phase, self._state
        start = time.monotonic() - state.seconds
        losses = [total / self._steps for total in state.loss_sums]
        self._model.eval()
        self._dist.broadcast(b for b in self._model.buffers() if b.is_floating_point())
        with self._parallel.inference():
            validation = phase.validate() if phase.validate else {}
        return Epoch(
            stage=phase.stage,
            epoch=len(state.history) + 1,
            seconds=time.monotonic() - start,
            losses=dict(zip(phase.objective.loss_names, losses, strict=True)),
            validation=validation,
        )

    def _step(self, batches: Sequence[Batch[Any]], seed: int) -> torch.Tensor:
        rate = schedule(self._settings, self._steps_done, self._phase.epochs * self._steps)
        for group in self._optimiser.param_groups:
            group["lr"] = group["peak"] * rate
        torch.manual_seed(zlib.crc32(f"{seed} {self._dist.rank}".encode()))
        losses = self.backward(batches)
        self._update()
        return losses

    def backward(self, batches: Sequence[Batch[Any]]) -> torch.Tensor:
        """Leave the global batch's gradients on the parameters, and return its losses."""
        self._optimiser.zero_grad()
        objective = self._phase.objective
        return self._parallel.backward(objective, batches, self._index, self._dtype, self._scaler)

    def _update(self) -> None:
        if all(parameter.grad is None for parameter in self._parameters):
            return
        self._scaler.unscale_(self._optimiser)
        if self._settings.clip:
            torch.nn.utils.clip_grad_norm_(self._parameters, self._settings.clip, foreach=True)
        self._scaler.step(self._optimiser)
        self._scaler.update()

    def _read_losses(self) -> None:
        """Bring the last steps' losses to the host, check them, and add them to the epoch's."""
        state, unread, self._unread = self._state, self._unread, []
        steps = torch.stack(unread).tolist() if unread else []
        for step, losses in enumerate(steps, state.step - len(steps) + 1):
            for name, loss in zip(self._phase.objective.loss_names, losses, strict=True):
                self._check(name, loss, len(state.history) + 1, step)
            state.loss_sums = list(map(add, state.loss_sums, losses))

    def _check(self, name: str, loss: float, epoch: int, step: int) -> None:
        if math.isfinite(loss):
            return
        if self._dtype == torch.float16:
            cause = "fp16 may have overflowed. Set train.precision=bf16 or fp32"
        elif (epoch, step) == (1, 1):
            cause = "Nothing had been learned yet, so check the backbones' and warm start's weights"
        else:
            cause = "The weights have diverged. Lower train.learning_rate and the other rates"
        raise RepsNetError(
            f"{self._phase.name} stopped at epoch {epoch}, step {step}: "
            f'the "{name}" loss is {loss}. {cause}.'
        )

    def _keep_if_best(self, epoch: Epoch) -> None:
        state = self._state
        if self._phase.validate:
            select = self._settings.select
            # A score can be undefined, as F1 is when no text names a finding.
            score = sum(epoch.validation.get(name, 0.0) for name in select) / len(select)
            if state.best_score is not None:
                # Among equal epochs the later one is better trained and better calibrated.
                ties = state.best_epoch > 0 and not self._settings.patience
                needed = state.best_score + self._settings.min_delta
                if score < needed or (score == needed and not ties):
                    return
            state.best_score = score
        state.best_epoch = epoch.epoch
        self._best = trainable_state_dict(self._model)

    def _save_if_due(self, folder: str) -> bool:
        """By the main worker's clock, or on any worker's notice. Returns whether there was one."""
        state, dist = self._state, self._dist
        due = dist.is_main and (time.monotonic() >= self._next_save or state.finished)
        due = due and state.step < self._steps  # the last step is saved with its validation
        due, noticed = map(any, zip(*dist.gather([(due, preemption.noticed())]), strict=True))
        if due or noticed:
            self._read_losses()  # so that diverged weights are never saved
            if dist.is_main or self._parallel.sharded:
                self._save(folder, dist if self._parallel.sharded else DistContext(dist.device))
        return noticed

    def _save(self, folder: str, writers: DistContext) -> None:
        state, start = self._state, time.monotonic()
        state.scaler = self._scaler.state_dict()
        checkpoint = Checkpoint(state, self._best)
        if not state.finished:
            moments = self._optimiser.state_dict()["state"]
            prior = {} if self._keys is None else {"keys": self._keys}
            weights = trainable_state_dict(self._model)
            checkpoint = Checkpoint(state, self._best, weights, moments, prior, self._ema.state())
        save_checkpoint(folder, self._steps_done, checkpoint, writers)
        if interval := self._settings.checkpoint_seconds:
            now = time.monotonic()
            self._next_save = now + max(interval, _WORK_PER_SAVE * (now - start))

    def _resume(self, folder: str) -> None:
        checkpoint = newest_checkpoint(folder, self._dist)
        if checkpoint is None:
            return
        state = self._state = checkpoint.state
        self._best = {name: own.cpu() for name, own in self._own(checkpoint.best).items()}
        self._keys = checkpoint.prior.get("keys")
        self._model.load_state_dict(self._own(checkpoint.weights), strict=False)
        self._ema.restore(checkpoint.average)
        ordered = [one for group in self._optimiser.param_groups for one in group["params"]]
        moments = {
            number: {name: sharded_like(ordered[number], whole) for name, whole in tensors.items()}
            for number, tensors in checkpoint.optimiser.items()
        }
        groups = self._optimiser.state_dict()["param_groups"]
        self._optimiser.load_state_dict({"state": moments, "param_groups": groups})
        if state.scaler and self._scaler.is_enabled():
            self._scaler.load_state_dict(state.scaler)
        if self._dist.is_main:
            place = f"resuming at epoch {len(state.history) + 1}, step {state.step + 1}"
            say(f"{self._phase.name}: {'already done' if state.finished else place}")

    def _own(self, weights: Weights) -> Weights:
        """This worker's shards of whole weights."""
        held = self._model.state_dict()
        return {name: sharded_like(held[name], whole) for name, whole in weights.items()}


def _summary(phase: Phase, epoch: Epoch, select: Sequence[str], time_left: str) -> str:
    parts = [f"loss {sum(epoch.losses.values()):.3f}"]
    shown = {name: epoch.validation[name] for name in select if name in epoch.validation}
    parts += [f"validation {name} {value:.3f}" for name, value in shown.items()]
    parts += [duration(epoch.seconds)] + ([f"{time_left} left"] if time_left else [])
    return f"{phase.name}, epoch {epoch.epoch} of {phase.last_epoch}: {', '.join(parts)}"
