"""RepsNet's supervised losses. Each is a mean over its own kind of row in the global batch."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from repsnet.data.schema import Kind
from repsnet.models.batch import Batch, StepContext
from repsnet.models.repsnet.collator import RepsNetTargets, Target
from repsnet.models.repsnet.contrastive import contrastive_loss
from repsnet.models.repsnet.memory import Memory
from repsnet.models.repsnet.network import Fused, Network
from repsnet.models.transfer import upload

_KINDS: tuple[Kind, ...] = ("closed", "open")


def supervised_losses(
    network: Network, batch: Batch[RepsNetTargets], step: StepContext
) -> dict[str, Tensor]:
    targets, totals = batch.targets.rows, step.totals
    closed = [row for row, target in enumerate(targets) if target.example.kind == "closed"]
    opened = [row for row, target in enumerate(targets) if target.tokens]
    encoded = network.encode_batch(batch) if batch.samples else None
    losses = {}
    if network.contrast is not None:
        losses["contrast"] = _contrast(network, targets, encoded, step)
    if encoded is None:
        return losses
    if closed and network.classifier is not None:
        labels = upload([targets[row].label for row in closed], network.device)
        rows = encoded[closed]
        summed = network.classifier.loss(rows.joint, rows.field, labels)
        losses["closed"] = summed / totals["closed"]
    if opened and network.decoder is not None:
        memory = training_memory(network, batch, encoded, opened, step)
        texts = network.decoder.text_losses(memory, [targets[row].tokens for row in opened])
        losses["open"] = texts.sum() / totals["tokens"]
    if network.kind is not None:
        logits = network.kind(encoded.question)[:, 0].float()
        kinds = [(one.example.kind == "open", 0.5 / totals[one.example.kind]) for one in targets]
        truth, weight = upload(kinds, network.device, torch.float32).T
        losses["kind"] = binary_cross_entropy_with_logits(logits, truth, weight, reduction="sum")
    return losses


def training_memory(
    network: Network,
    batch: Batch[RepsNetTargets],
    encoded: Fused,
    rows: Sequence[int],
    step: StepContext,
) -> Memory:
    """The decoder trains on the true findings and changes, and on other patients' reports."""
    chosen, examples = encoded[rows], [batch.targets.rows[row].example for row in rows]
    findings = [batch.samples[study].findings for study in chosen.study_numbers]
    retrieved = network.retrieve_for(chosen, batch.samples, examples, step)
    changes = [batch.targets.rows[row].changes for row in rows]
    return network.memory(chosen, findings, retrieved, changes)


def _contrast(
    network: Network, own: Sequence[Target], encoded: Fused | None, step: StepContext
) -> Tensor:
    """Each kind of answer against its own kind, with negatives from all workers."""
    dist, settings = step.dist, network.settings.model.contrast
    everyones = dist.gather([(dist.rank, t.example.kind, t.match) for t in own if t.match])
    loss = torch.zeros((), device=network.device)
    for kind in _KINDS:
        matches = [(rank, match) for rank, its_kind, match in everyones if its_kind == kind]
        if not matches:
            continue
        pairs = torch.zeros(0, 2 * settings.width, device=network.device)
        rows = [row for row, t in enumerate(own) if t.match and t.example.kind == kind]
        if encoded and rows:
            examples = [own[row].example for row in rows]
            keys = network.answer_keys([(one.question, one.answer) for one in examples])
            pairs = torch.cat([network.queries(encoded[rows]), keys], dim=1)
        before = sum(rank < dist.rank for rank, _ in matches)
        queries, keys = dist.all_gather_with_grad(pairs, before, len(matches)).chunk(2, dim=1)
        numbers = {match: number for number, (_, match) in enumerate(matches)}
        same = upload([numbers[match] for _, match in matches], network.device)
        with torch.autocast(network.device.type, enabled=False):
            summed = contrastive_loss(queries, keys, same[:, None] == same, settings.temperature)
        loss = loss + settings.weight * summed / step.totals[f"{kind} matches"]
    # Every worker holds the whole value, and the log adds the workers up.
    return loss - loss.detach() * (1 - 1 / dist.size)
