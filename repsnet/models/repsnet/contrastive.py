"""Contrastive alignment of a study and question with its answer."""

from torch import Tensor, nn
from torch.nn.functional import cross_entropy, normalize


class ContrastiveHead(nn.Module):
    """Projects both sides to unit vectors in one space: the index's queries and keys."""

    def __init__(self, joint_width: int, text_width: int, width: int) -> None:
        super().__init__()
        self.study = nn.Linear(joint_width, width)
        self.answer = nn.Linear(text_width, width)

    def queries(self, joint: Tensor) -> Tensor:
        return normalize(self.study(joint).float(), dim=-1)

    def keys(self, answers: Tensor) -> Tensor:
        return normalize(self.answer(answers).float(), dim=-1)


def contrastive_loss(queries: Tensor, keys: Tensor, positive: Tensor, temperature: float) -> Tensor:
    """RepsNet's Eq. 2 in both directions, summed over rows; `positive` is a symmetric mask."""
    similarity = queries @ keys.T / temperature
    shares = positive / positive.sum(dim=1, keepdim=True)
    towards_answers = cross_entropy(similarity, shares, reduction="sum")
    return towards_answers + cross_entropy(similarity.T, shares, reduction="sum")
