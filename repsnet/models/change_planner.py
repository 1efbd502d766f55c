"""The change planner: how each finding has changed since the patient's earlier study."""

from dataclasses import dataclass

from repsnet.findings.vocabulary import Change


@dataclass(frozen=True)
class PredictedChange:
    """One finding's change under either decision about today, which a reader may overrule."""

    if_present: Change | None
    resolved_if_absent: bool

    def given(self, present: bool) -> Change | None:
        if present:
            return self.if_present
        return "resolved" if self.resolved_if_absent else None
