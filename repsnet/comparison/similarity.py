"""How alike the systems' outputs are, whatever their scores (ImageCLEF 2021, Fig. 3)."""

from collections.abc import Mapping, Sequence
from statistics import fmean

from repsnet.comparison.results import OutputSimilarity
from repsnet.comparison.scoring import Arm, SplitScorer
from repsnet.data.schema import Split
from repsnet.metrics.corpus import Corpus
from repsnet.metrics.normalisation import common_corpus, keeps_negation, needs_normalising
from repsnet.metrics.statistic import values
from repsnet.metrics.text import overlap_statistics
from repsnet.text.answers import normalise_answer
from repsnet.text.formatting import Formatting

SAME_ANSWER = "same_answer"
_TEXT_SCORES = ("bleu_4", "rouge_l", "cider")
_MOST_SYSTEMS = 10  # the work grows with the square, and so does the figure


class _SystemTexts:
    def __init__(
        self, outputs: Sequence[str], positions: Sequence[int], formatting: Formatting | None
    ) -> None:
        texts, taken = [outputs[position] for position in positions], set(positions)
        self.texts = common_corpus(texts, formatting) if formatting else Corpus.of(texts)
        self.answers = [normalise_answer(one) for at, one in enumerate(outputs) if at not in taken]

    def against(self, reference: "_SystemTexts") -> dict[str, float]:
        scores = values(overlap_statistics(self.texts, reference.texts)) if self.texts else {}
        found = {name: scores[name] for name in _TEXT_SCORES if name in scores}
        if self.answers:
            found[SAME_ANSWER] = fmean(map(str.__eq__, self.answers, reference.answers))
        return found


def similarity(
    ranked: Sequence[Arm], scorers: Mapping[Split, SplitScorer]
) -> OutputSimilarity | None:
    """The similarity matrices: on validation data, unless more systems answered the test split."""
    split = max(sorted(scorers, reverse=True), key=lambda s: sum(s in a.outputs for a in ranked))
    arms = [arm for arm in ranked if split in arm.outputs]
    unformatted = [arm for arm in arms if arm.system.formatting == "none"]
    if len(arms) > _MOST_SYSTEMS and len(unformatted) > 1:
        arms = unformatted  # the paper's choice
    arms = sorted(arms[:_MOST_SYSTEMS], key=lambda arm: arm.system.number)
    if len(arms) < 2:
        return None
    formattings, positions = {arm.system.formatting for arm in arms}, scorers[split].positions
    normalised = len(formattings) > 1 and needs_normalising(formattings)
    # Negation is kept only if all can write it, since any of them may be the reference.
    formatting = min(formattings, key=keeps_negation) if normalised else None
    texts_of = [
        [_SystemTexts(one, positions, formatting) for one in arm.outputs[split]] for arm in arms
    ]

    def cell(ours: Sequence[_SystemTexts], theirs: Sequence[_SystemTexts]) -> dict[str, float]:
        references = theirs[1:] if ours is theirs else theirs
        return ours[0].against(references[0]) if references else {}

    cells = [[cell(ours, theirs) for theirs in texts_of] for ours in texts_of]
    return OutputSimilarity(
        split=split,
        normalised=normalised,
        systems=[arm.system.number for arm in arms],
        matrices={name: [[one.get(name) for one in row] for row in cells] for name in cells[0][1]},
    )
