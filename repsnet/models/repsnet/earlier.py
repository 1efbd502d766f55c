"""How RepsNet reads the earlier study: in the joint features, and in the decoder's memory."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn

from repsnet.findings.vocabulary import Change
from repsnet.models.change_planner import CHANGES
from repsnet.models.image_tokens import NormalisedFeatures
from repsnet.models.task import Task


class EarlierFusion(nn.Module):
    """What the earlier images and report add to a study's joint features: 0 where they lack."""

    def __init__(self, channels: int, text_width: int, width: int) -> None:
        super().__init__()
        self.images = nn.Linear(4 * channels, width)
        self.report = nn.Linear(text_width, width, bias=False) if text_width else None

    def of_images(self, today: NormalisedFeatures, earlier: NormalisedFeatures) -> Tensor:
        both = torch.cat([earlier.study, today.study - earlier.study], dim=-1)
        added: Tensor = self.images(both) * earlier.mask.any(dim=1, keepdim=True)
        return added


class EarlierConnector(nn.Module):
    """The earlier study's part of a `Connector`, which projects its images as it does today's."""

    def __init__(self, changes: int, text_width: int, width: int, cue_width: int) -> None:
        super().__init__()
        self.image = nn.Parameter(0.3 * torch.randn(width))  # tells its image tokens from today's
        self.report = nn.Linear(text_width, width) if text_width else None
        self.change = nn.Embedding(changes, width) if changes else None
        self.cue = nn.Embedding(changes, cue_width) if changes and cue_width else None
        if self.cue is not None:
            nn.init.normal_(self.cue.weight, std=0.05)


def change_values(task: Task) -> list[tuple[str, Change]]:
    """Every (finding, change) that the decoder can be told."""
    findings = task.planner.changes if task.planner else []
    return [(finding, change) for finding in findings for change in CHANGES]


def told_changes(task: Task, changes: Sequence[Mapping[str, Change]]) -> list[list[int]]:
    """Each text's changes, as places in `change_values`."""
    places = {value: at for at, value in enumerate(change_values(task))}
    return [sorted(places[one] for one in own.items() if one in places) for own in changes]
