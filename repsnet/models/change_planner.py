"""The change planner: how each finding has changed since the patient's earlier study."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import get_args

import torch
from torch import Tensor, nn

from repsnet.findings.vocabulary import Change
from repsnet.models.image_tokens import NormalisedFeatures
from repsnet.models.planner import Planner
from repsnet.models.task import Task

CHANGES: tuple[Change, ...] = get_args(Change)
NEW, WORSE, BETTER, UNCHANGED, RESOLVED = range(len(CHANGES))
NOT_RESOLVED = len(CHANGES)
IF_PRESENT, IF_ABSENT = slice(NEW, RESOLVED), slice(RESOLVED, NOT_RESOLVED + 1)

# The columns of a finding's evidence: three image scores, and the earlier report's reading.
CONSTANT, TODAY, BEFORE, GROWTH, STATED, DENIED = range(6)
# What was given of the earlier study, as 1 for its images plus 2 for its report.
IMAGES, REPORT, BOTH = 1, 2, 3


@dataclass(frozen=True)
class PredictedChange:
    """One finding's change under either decision about today, which a reader may overrule."""

    if_present: Change | None
    resolved_if_absent: bool

    def given(self, present: bool) -> Change | None:
        if present:
            return self.if_present
        return "resolved" if self.resolved_if_absent else None


@dataclass(frozen=True)
class PairFeatures:
    """Studies and their earlier ones, each (studies, features), and 0 in a view that is missing."""

    today: Tensor
    before: Tensor
    difference: Tensor  # in the views that both have
    pictured: Tensor  # (studies,), whether they share any

    @classmethod
    def of(
        cls, planner: Planner, today: tuple[Tensor, Tensor], before: tuple[Tensor, Tensor]
    ) -> "PairFeatures":
        """From what `Planner.features` gave. No view is scaled to one length: size is the point."""
        width = image_width(planner)
        mean, scale = (one[:width].to(today[0].device) for one in (planner.mean, planner.scale))
        now, then = (
            (values[:, :width] - mean) * scale * given[:, :width]
            for values, given in (today, before)
        )
        shared = (today[1] & before[1])[:, :width]
        return cls(now, then, (now - then) * shared, shared.any(dim=1))


def image_width(planner: Planner) -> int:
    return sum(planner.blocks[: planner.views])


class ChangePlanner(nn.Module):
    """Linear scores of the images, then a softmax for each finding and each kind of input.

    Fitted in closed form before training, so it has buffers and no parameters.
    """

    def __init__(self, task: Task, planner: Planner) -> None:
        super().__init__()
        assert task.planner is not None and task.labeller is not None
        self.findings, self._labeller = task.planner.changes, task.labeller
        numbers = {task.fields[number].finding: number for number in task.planned}
        self._fields = [numbers[finding] for finding in self.findings]
        count = len(self.findings)
        self.presence = nn.Buffer(torch.zeros(count, image_width(planner)))
        self.growth = nn.Buffer(torch.zeros_like(self.presence))
        self.weight = nn.Buffer(torch.zeros(BOTH + 1, count, NOT_RESOLVED + 1, DENIED + 1))
        self.trusted = nn.Buffer(torch.zeros(self.weight.shape[:3]))  # 1 where it may be stated

    def evidence(self, scores: Sequence[Tensor], reports: Sequence[str | None]) -> Tensor:
        """(studies, findings, columns), from the scores for `TODAY`, `BEFORE` and `GROWTH`."""
        read = []
        for report in reports:
            stated = self._labeller.present(report or "")
            denied = self._labeller.denied(report or "") - stated
            read.append([[name in stated, name in denied] for name in self.findings])
        images = torch.stack([torch.ones_like(scores[0]), *scores], dim=-1)
        return torch.cat([images, images.new_tensor(read)], dim=-1)

    def inputs_given(self, pictured: Tensor, reports: Sequence[str | None]) -> Tensor:
        """A report in which the vocabulary can read nothing counts as none."""
        labeller = self._labeller
        told = [bool(one and (labeller.label(one) or labeller.denied(one))) for one in reports]
        return IMAGES * pictured + REPORT * pictured.new_tensor(told)

    def predictions(
        self,
        planner: Planner,
        today: NormalisedFeatures,
        before: NormalisedFeatures | None,
        reports: Sequence[str | None],
    ) -> list[dict[int, PredictedChange]]:
        """For each study, by field number."""
        pairs = PairFeatures.of(planner, *planner_features(planner, today, before))
        scores = [one @ self.presence.T for one in (pairs.today, pairs.before)]
        evidence = self.evidence([*scores, pairs.difference @ self.growth.T], reports)
        given = self.inputs_given(pairs.pictured, reports)
        logits = possible((self.weight[given] @ evidence[..., None])[..., 0], evidence, given)
        present = logits[..., IF_PRESENT].argmax(dim=-1)
        absent = logits[..., IF_ABSENT].argmax(dim=-1) + RESOLVED
        chosen = torch.stack([present, absent], dim=-1)
        told = chosen.masked_fill(self.trusted[given].gather(-1, chosen) == 0, -1)
        return [
            {
                field: PredictedChange(CHANGES[change] if change >= 0 else None, gone == RESOLVED)
                for field, (change, gone) in zip(self._fields, study, strict=True)
                if max(change, gone) >= 0
            }
            for study in told.tolist()
        ]


def planner_features(
    planner: Planner, today: NormalisedFeatures, before: NormalisedFeatures | None
) -> tuple[tuple[Tensor, Tensor], tuple[Tensor, Tensor]]:
    contexts = [None] * len(today.mask)
    values, given = planner.features(today, contexts)
    if before is None:
        return (values, given), (values, torch.zeros_like(given))
    return (values, given), planner.features(before, contexts)


def possible(logits: Tensor, evidence: Tensor, given: Tensor) -> Tensor:
    """Without the changes that go against the earlier report, which the reader has at hand.

    Without the earlier images, the report must also speak for them. `given` has a row a study.
    """
    stated, denied = evidence[..., STATED] > 0, evidence[..., DENIED] > 0
    alone = (given == REPORT).view(-1, *[1] * (stated.ndim - 1))
    ruled_out = torch.zeros_like(logits, dtype=torch.bool)
    ruled_out[..., NEW] = stated | (alone & ~denied)
    ruled_out[..., WORSE:RESOLVED] = denied[..., None]
    ruled_out[..., RESOLVED] = denied | (alone & ~stated)
    return logits.masked_fill(ruled_out, -torch.inf)
