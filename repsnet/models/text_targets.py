"""The text that a model learns to write for a training report."""

from repsnet.findings.cleaning import Cleaner
from repsnet.findings.labeller import Labeller
from repsnet.models.task import Task
from repsnet.settings.schema import Settings
from repsnet.text.formatting import format_text
from repsnet.text.sentences import join_sentences, split_sentences


class TextTargets:
    """Turns an open answer into what the model should write: clean, ordered and formatted."""

    def __init__(self, task: Task, settings: Settings) -> None:
        self._labeller, self._settings = task.labeller, settings
        self._cleaner = Cleaner(task.labeller, task.phrasebook.common_words)
        self._comparing = Cleaner(task.labeller, task.phrasebook.common_words, earlier=True)

    def __call__(self, answer: str, earlier: bool = False) -> str:
        """It keeps its comparisons only if the model is shown the `earlier` study."""
        if self._settings.text.clean_reports:
            answer = (self._comparing if earlier else self._cleaner).clean(answer)
        if self._settings.model.findings.lead and self._labeller:
            answer = _findings_first(answer, self._labeller)
        return format_text(answer, self._settings.text.formatting)


def _findings_first(report: str, labeller: Labeller) -> str:
    """Move the sentences that state a finding to the front, in the vocabulary's order.

    A finding can be worded in many ways and stand anywhere, so at each step some normal sentence
    is likelier, and a search for the likeliest text never gets to it. At the front it has no rival.
    """
    names = labeller.vocabulary.names

    def rank(sentence: str) -> int:
        last = len(names) + (not labeller.changes(sentence))  # what has resolved comes next
        return min(map(names.index, labeller.present(sentence)), default=last)

    sentences = split_sentences(report)
    ordered = sorted(sentences, key=rank)
    if ordered == sentences:
        return report
    return join_sentences(f"{one}." if one[-1].isalnum() else one for one in ordered)
