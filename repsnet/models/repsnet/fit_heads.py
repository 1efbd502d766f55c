"""The heads that are fitted before the first step, on frozen features: the probe and the vote."""

import math
import zlib

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from repsnet.models.batch import TrainData, batched, evenly_spaced
from repsnet.models.repsnet.network import Network

_PENALTIES = (3.0, 1.0, 0.3, 0.1, 0.03, 0.01, 0.003)
_FOLDS = 3
_MOST_STUDIES = 20_000  # bounds the time and memory; a linear model gains little from more


@torch.no_grad()
def fit_vote(network: Network, data: TrainData) -> list[str]:
    """Returns each support row's study. Of too many, evenly spaced studies stand for the rest."""
    vote, task = network.vote, network.task
    assert vote is not None
    step = math.ceil(task.free_answers / vote.n_support)
    rows = []
    for numbers in batched(data.dist.shard(range(0, len(data.samples), step))):
        samples = [data.samples[number] for number in numbers]
        encoded = network.encode(
            network.image_features.of_studies(data.dataset, [one.study for one in samples]),
            [None] * len(samples),
            [[example.question for example in one.examples] for one in samples],
        )
        studies = encoded.features.study[encoded.study].cpu().numpy()
        examples = (example for one in samples for example in one.examples)
        rows += [
            (study, question, task.label(example.answer), example.study_id)
            for study, question, example in zip(
                studies, encoded.question.cpu().numpy(), examples, strict=True
            )
            if example.kind == "closed" and not task.is_closed_field(example.question)
        ]
    if rows := data.dist.gather(rows)[: vote.n_support]:
        *columns, _ = zip(*rows, strict=True)
        seen, asked, labels = (
            torch.from_numpy(np.array(column)).to(network.device) for column in columns
        )
        vote.fit(seen, asked, labels, embedded_answers(network))
    return [study for *_, study in rows]


@torch.no_grad()
def embedded_answers(network: Network) -> Tensor | None:
    """The task's answers, if the vote goes by them."""
    if not network.settings.model.vote.by_answers:
        return None
    limit, answers = network.settings.text.max_question_tokens, network.task.answers
    return torch.cat([network.encode_text(some, limit).pooled for some in batched(answers)])


def fit_probe(network: Network, data: TrainData) -> None:
    """Logistic regression to each closed field, with the penalty that cross-validates best."""
    assert network.classifier is not None
    parts, findings, owners, dist = [], [], [], data.dist
    for number, batch in enumerate(batched(evenly_spaced(data.samples, _MOST_STUDIES))):
        findings += [sample.findings for sample in batch]
        owners += [zlib.crc32(sample.study.owner.encode()) % _FOLDS for sample in batch]
        if number % dist.size == dist.rank:
            with torch.no_grad():
                own = [sample.study for sample in batch]
                images = network.image_features.of_studies(data.dataset, own)
                parts.append((number, network.standardiser(images).study.cpu().numpy()))
    studies = torch.from_numpy(np.concatenate([part for _, part in sorted(dist.gather(parts))]))
    inputs = torch.nn.functional.pad(studies.to(network.device), (0, 1), value=1.0)
    folds = torch.tensor(owners, device=inputs.device)

    values = network.task.values
    for field in sorted({field for field, _ in values} - set(network.task.planned)):
        rows = [row for row, (owner, _) in enumerate(values) if owner == field]
        classes = {values[row][1]: number for number, row in enumerate(rows)}
        answers = [classes.get(study.get(field, -1), -1) for study in findings]
        labels = torch.tensor(answers, device=inputs.device)
        known = labels >= 0
        if len(rows) > 1 and known.any():
            fitted = _cross_validated(inputs[known], labels[known], folds[known], len(rows))
            network.classifier.probe[rows] = fitted


def _cross_validated(inputs: Tensor, labels: Tensor, folds: Tensor, classes: int) -> Tensor:
    held = [folds == fold for fold in range(_FOLDS)]
    held = [out for out in held if out.any() and not out.all()]
    start = inputs.new_zeros(classes, inputs.shape[1])
    weights = [start] * len(held)
    best_penalty, best_loss = _PENALTIES[0], torch.inf
    for penalty in _PENALTIES:  # each fit starts from the one before
        weights = [
            _fit(inputs[~out], labels[~out], penalty, earlier)
            for out, earlier in zip(held, weights, strict=True)
        ]
        loss = sum(
            float(cross_entropy(inputs[out] @ fitted.T, labels[out], reduction="sum"))
            for out, fitted in zip(held, weights, strict=True)
        )
        if loss >= best_loss:
            break
        best_penalty, best_loss = penalty, loss
    return _fit(inputs, labels, best_penalty, start)


def _fit(inputs: Tensor, labels: Tensor, penalty: float, start: Tensor) -> Tensor:
    weights = start.clone().requires_grad_()
    solver = torch.optim.LBFGS(
        [weights], max_iter=40, history_size=10, line_search_fn="strong_wolfe"
    )

    def objective() -> Tensor:
        solver.zero_grad()
        # Smoothing keeps the bias finite for an answer that this fold lacks.
        loss = cross_entropy(inputs @ weights.T, labels, label_smoothing=0.5 / len(labels))
        loss = loss + penalty / 2 * weights[:, :-1].square().sum()
        loss.backward()
        return loss

    solver.step(objective)
    return weights.detach()
