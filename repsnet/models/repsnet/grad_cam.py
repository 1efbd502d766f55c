"""Grad-CAM over the vision encoder's last tokens, so it needs no second pass over the images.

A cell is weighted by its own gradient (HiResCAM), since one averaged over the image cannot tell
left from right. That gives its sign. Its strength is the gradient's length alone: an odd region has
large activations, and would light up whatever the weights had learned.
"""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn.functional import interpolate, pad

from repsnet.models.batch import Findings
from repsnet.models.decoding import Hypothesis
from repsnet.models.image_tokens import ImageTokens
from repsnet.models.repsnet.network import Fused, Network
from repsnet.models.slice_scorer import SliceScorer


class GradCam:
    """For one study. Answering keeps no gradients, so each question gets another pass."""

    def __init__(
        self, network: Network, images: ImageTokens, context: str | None, findings: Findings
    ) -> None:
        self._network, self._context, self._findings = network, context, findings
        self._images = replace(images, tokens=images.tokens.detach().clone().requires_grad_())
        self._known: dict[tuple[str, int], tuple[Tensor, int]] = {}

    def of_text(
        self,
        question: str,
        text: Hypothesis | None,
        retrieved: Sequence[str],
        sentences: Sequence[Sequence[int]],
    ) -> tuple[Tensor, list[Tensor]]:
        gradients = self._decoded(question, text.tokens, retrieved, sentences) if text else []
        whole = sum(gradients, torch.zeros_like(self._images.tokens[0]))
        return self._cells(whole), list(map(self._cells, gradients))

    def of_label(self, question: str, label: int) -> Tensor:
        """The planner is linear, so its regions' shares are known without a gradient."""
        network, task = self._network, self._network.task
        if network.planner is None or (number := task.field_asked(question)) not in task.planned:
            return self._cells(self._closed(question, label)[0])
        with torch.no_grad():
            features = network.standardiser(self._images)
            shares = network.planner.contributions(features, task.planned.index(number))
        shares = shares if label == task.label("yes") else -shares
        cells = interpolate(shares[:, None], network.vision.grid, mode="bilinear")
        cells = cells.flatten(1).relu()
        if network.slice_scorer and self._images.layouts[0].key_slices.get((number, label)):
            cells = self._scored_cells(network.slice_scorer, (number, label))
        return cells.double()

    @torch.no_grad()
    def _scored_cells(self, scorer: SliceScorer, answer: tuple[int, int]) -> Tensor:
        """Where slices speak for a finding, their own regions' evidence shows the place."""
        evidence = scorer.evidence(self._images.tokens[0, :, 1:])[..., scorer.answers.index(answer)]
        slices = [role.series is not None for role in self._images.layouts[0].roles]
        return evidence.relu() * evidence.new_tensor(slices)[:, None]

    def _decoded(
        self,
        question: str,
        tokens: Sequence[int],
        retrieved: Sequence[str],
        sentences: Sequence[Sequence[int]],
    ) -> list[Tensor]:
        task = self._network.task
        with torch.enable_grad():
            encoded = self._encode(question)
            steps = self._steps(encoded, [self._findings], retrieved, tokens)[0]
            gradients = [self._gradient(steps[list(own)].sum()) for own in sentences]
        # The decoder also sees the image through the closed answers, and a choice has no gradient.
        # So each adds its own, times what the sentence would lose under the runner-up answer.
        told = self._findings if self._network.settings.model.findings.condition else {}
        closed = {
            field: self._closed(task.fields[field].question, label)
            for field, label in told.items()
            if not (task.fields[field].derived and label == task.label("no"))  # too many passes
        }
        if closed:
            otherwise = [{**told, field: rival} for field, (_, rival) in closed.items()]
            with torch.no_grad():
                losses = steps - self._steps(encoded, otherwise, retrieved, tokens)
            through = torch.stack([gradient for gradient, _ in closed.values()])
            for gradient, own in zip(gradients, sentences, strict=True):
                gradient += torch.tensordot(losses[:, list(own)].sum(dim=1).relu(), through, dims=1)
        return gradients

    def _encode(self, question: str) -> Fused:
        return self._network.encode(self._images, [self._context], [[question]])

    def _gradient(self, score: Tensor) -> Tensor:
        """(images, 1 + grid², channels)."""
        return torch.autograd.grad(score, self._images.tokens, retain_graph=True)[0][0]

    def _closed(self, question: str, label: int) -> tuple[Tensor, int]:
        """The gradient of an answer's log-odds, which does not fade as its probability nears 1."""
        task = self._network.task
        if (number := task.field_asked(question)) in task.planned:
            with torch.enable_grad():
                pairs = self._network.pair_up(self._images, [self._context], [[question]])
                assert self._network.planner is not None
                output = self._network.planner(pairs.features, pairs.contexts)
                gradient = self._gradient(output.findings[0, task.planned.index(number)])
            return (gradient if label == task.label("yes") else -gradient), -1  # no label: untold
        if (question, label) not in self._known:
            with torch.enable_grad():
                output = self._network.classify(self._encode(question))
                logits = output.logits(self._network.logit_scales)[0]
                rivals = logits.clone()
                rivals[label] = -torch.inf
                if rivals.isfinite().any():
                    found = self._gradient(logits[label] - rivals.logsumexp(0)), rivals.argmax()
                else:  # the field's only answer, whatever the image
                    found = torch.zeros_like(self._images.tokens[0]), logits.argmax()
            self._known[question, label] = found[0], int(found[1])
        return self._known[question, label]

    def _steps(
        self,
        encoded: Fused,
        findings: Sequence[Findings],
        retrieved: Sequence[str],
        tokens: Sequence[int],
    ) -> Tensor:
        """Each token's log-probability (findings, tokens), under each set of findings."""
        network, decoder = self._network, self._network.decoder
        assert decoder is not None
        targets = torch.tensor([tokens], device=network.device)
        inputs = pad(targets[:, :-1], (1, 0), value=decoder.vocabulary.start)
        rows = []
        for told in findings:
            logits = decoder(network.memory(encoded, [told], [retrieved]), inputs)
            rows.append(logits.log_softmax(dim=-1).gather(2, targets[..., None])[0, :, 0])
        return torch.stack(rows)

    @torch.no_grad()
    def _cells(self, gradient: Tensor) -> Tensor:
        summary, weights = gradient[:, :1], gradient[:, 1:]
        regions, scale = self._images.tokens[0, :, 1:], self._network.standardiser
        if not self._network.vision.has_class_token:  # a maximum's gradient belongs to its cell
            strongest = regions == regions.amax(dim=1, keepdim=True)
            weights = weights + summary * strongest / strongest.sum(dim=1, keepdim=True)
        in_favour = (weights * (regions - scale.region_mean)).sum(dim=-1) > 0
        cells: Tensor = (weights * scale.region_std).double().norm(dim=-1) * in_favour
        return cells
