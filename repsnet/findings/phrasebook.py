"""A team's own wording: the sentences that several patients' training reports share."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from pydantic import BaseModel

from repsnet.findings.labeller import Labeller
from repsnet.text.sentences import join_sentences, split_sentences
from repsnet.text.words import words

Reports = Sequence[tuple[str, str]]  # (patient, cleaned text)

_MIN_PATIENTS = 3  # with fewer, a sentence may describe one of them
_CUSTOMARY = 0.005  # the share of patients that makes a sentence stock wording
_MAX_NORMAL_REPORTS = 256


class Phrasebook(BaseModel):
    """What cleaning and the check know of the training reports. Sentences come most used first."""

    common_words: list[str] = []
    statements: list[str] = []  # each states one finding, and adds nothing to it
    denials: list[str] = []  # each denies another set of findings
    changes: list[str] = []  # each says how one finding has changed, and adds nothing to it


def learn_phrasebook(reports: Reports, labeller: Labeller | None, common: list[str]) -> Phrasebook:
    if labeller is None:
        return Phrasebook(common_words=common)
    patients = _patients_by_sentence(reports)
    shared = [one for one, count in patients.most_common() if count >= _MIN_PATIENTS]
    denials: dict[frozenset[str], str] = {}
    for sentence in shared:
        if labeller.denied(sentence) and not labeller.present(sentence):
            denials.setdefault(labeller.denied(sentence), sentence)
    usual = _usual_words(reports, patients, labeller)
    statements = [
        sentence
        for sentence in shared
        if len(stated := labeller.present(sentence)) == 1
        and not labeller.denied(sentence)
        and set(words(sentence)) <= usual[min(stated)]
        and not is_plain(sentence, labeller)  # cleaning wrote most of those, not the team
    ]
    return Phrasebook(common_words=common, statements=statements, denials=list(denials.values()))


def change_sentences(reports: Reports, labeller: Labeller) -> list[str]:
    """For `Phrasebook.changes`, from reports that were cleaned with their comparisons kept."""
    patients = _patients_by_sentence(reports)
    usual = _usual_words(reports, patients, labeller)
    return [
        sentence
        for sentence, count in patients.most_common()
        if count >= _MIN_PATIENTS
        and len(changes := labeller.changes(sentence)) == 1
        and labeller.compares_only(sentence, changes)
        and labeller.denied(sentence) <= changes.keys()
        and set(words(sentence))
        <= usual.get(min(changes), set()) | _words_of([labeller.comparing_words(sentence)])
        and not is_plain(sentence, labeller)
    ]


def normal_reports(reports: Reports, labeller: Labeller) -> list[str]:
    """The commonest reports that state no finding and hold only shared sentences."""
    patients = _patients_by_sentence(reports)
    customary = max(_MIN_PATIENTS, _CUSTOMARY * len({patient for patient, _ in reports}))

    def is_stock(sentence: str) -> bool:
        needed = _MIN_PATIENTS if labeller.denied(sentence) else customary
        return patients[sentence] >= needed and not labeller.present(sentence)

    whole: Counter[str] = Counter()
    partial: Counter[str] = Counter()
    for _, text in reports:
        sentences = _sentences(text)
        if stock := list(filter(is_stock, sentences)):
            (whole if stock == sentences else partial)[join_sentences(stock)] += 1
    # What is left of an abnormal report passes over an organ, so it is the last resort.
    return [text for text, _ in (whole or partial).most_common(_MAX_NORMAL_REPORTS)]


def is_plain(sentence: str, labeller: Labeller) -> bool:
    """Whether it is the vocabulary's own wording of a statement, a denial or a change."""
    attributes, changes = labeller.attributes(sentence), labeller.changes(sentence)
    return sentence in (
        (labeller.resolution(name) if name in changes else labeller.denial(name))
        if certainty == "negative"
        else labeller.statement(
            name, attributes[name], hedged=certainty == "uncertain", change=changes.get(name)
        )
        for name, certainty in labeller.label(sentence).items()
    )


def _sentences(text: str) -> list[str]:
    return [" ".join(sentence.split()) for sentence in split_sentences(text)]


def _patients_by_sentence(reports: Reports) -> Counter[str]:
    pairs = dict.fromkeys((patient, one) for patient, text in reports for one in _sentences(text))
    return Counter(sentence for _, sentence in pairs)


def _usual_words(
    reports: Reports, patients: Counter[str], labeller: Labeller
) -> dict[str, set[str]]:
    """For each finding, the words that claim nothing more than the finding itself.

    Most fractures may be of ribs, but a plan that says "fracture" has not said "rib".
    """
    vocabulary = labeller.vocabulary
    in_reports = Counter(word for _, text in reports for word in set(words(text)))
    everyday = {word for word, count in in_reports.items() if 5 * count >= len(reports)}
    everyday |= _words_of(value for values in vocabulary.attributes.values() for value in values)
    with_finding: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for sentence, count in patients.items():
        for finding in labeller.present(sentence):
            with_finding[finding].update(dict.fromkeys({"", *words(sentence)}, count))
    return {
        finding: everyday
        | {word for word, count in counts.items() if 2 * count >= counts[""]}
        | _words_of(labeller.statement(finding, hedged=hedged) for hedged in (False, True))
        for finding, counts in with_finding.items()
    }


def _words_of(texts: Iterable[str]) -> set[str]:
    return {word for text in texts for word in words(text)}
