"""Findings' statuses, a model's skill and unconfirmed sentences, in the review page's words."""

import math
from collections.abc import Sequence

from repsnet.inference.replies import FindingStatus, PlannedFinding, Skill

YES_OR_NO: dict[FindingStatus | None, str] = {"present": "yes", "possible": "yes", "absent": "no"}
UNCONFIRMED = "[unconfirmed]"  # follows a sentence that neither the model nor a reader vouches for
UNCONFIRMED_NOTE = (
    f"A sentence followed by {UNCONFIRMED} is wording that the model cannot vouch for, and that "
    "no reader has confirmed."
)


def marked(text: str, ends: Sequence[int]) -> str:
    """The text, with the mark after each sentence that ends at one of these offsets."""
    parts = zip([0, *ends], [*ends, len(text)], strict=True)
    return f" {UNCONFIRMED}".join(text[start:end] for start, end in parts)


def is_positive(finding: PlannedFinding) -> bool:
    return finding.status in ("present", "possible")


def is_notable(finding: PlannedFinding) -> bool:
    """Whether it gets a line of its own: it is there, or it was."""
    return is_positive(finding) or finding.change is not None


def status_text(finding: PlannedFinding) -> str:
    """Such as "possible (31%), new". Only a positive has a number: it would reassure."""
    text: str = finding.status
    if finding.probability is not None and is_positive(finding):
        percent = math.floor(finding.probability * 100 + 1e-9)  # down, so that 100% means certain
        text += f" ({percent or 'under 1'}%)"
    return f"{text}, {finding.change}" if finding.change else text


def skill_text(skill: Skill) -> str:
    """Such as "found 6 in 10; 4 in 10 of its flags were right"; "" if neither was measured."""
    parts = []
    if skill.sensitivity is not None:
        parts.append(f"found {_in_ten(skill.sensitivity)}")
    if skill.precision is not None:
        parts.append(f"{_in_ten(skill.precision)} of its flags were right")
    return "; ".join(parts)


def _in_ten(share: float) -> str:
    """A share as "n in 10". Rounding never turns a few into none, or most into all."""
    if 0 < share < 0.05:
        return "under 1 in 10"
    return "over 9 in 10" if 0.95 <= share < 1 else f"{math.floor(share * 10 + 0.5)} in 10"
