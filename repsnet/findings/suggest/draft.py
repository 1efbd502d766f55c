"""A draft vocabulary: the best terms, the cues that the reports use, and notes for its editor."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import PurePosixPath

from pydantic import BaseModel

from repsnet.errors import RepsNetError
from repsnet.findings.cleaning import common_words
from repsnet.findings.labeller import Labeller, labeller_for
from repsnet.findings.labelling import (
    ExampleSentences,
    FindingCount,
    ReportText,
    count_findings,
    label_row,
    sample,
)
from repsnet.findings.names import MIN_PATIENTS, terms
from repsnet.findings.phrases import Matcher, fold, is_pattern
from repsnet.findings.suggest.cues import SIDES, Language, Role, detect_language
from repsnet.findings.suggest.terms import CandidateTerm, find_terms
from repsnet.findings.vocabulary import Cues, Finding, FindingsVocabulary, dump_vocabulary
from repsnet.text.identifiers import identifiers_in
from repsnet.text.sentences import split_sentences

_DETECTED_FROM = 500  # distinct sentences
_LONGEST_SENTENCE = 1000  # characters; a longer one is a table or a list, and slow to cut up
_SIDED = 0.2  # of the sentences that state a finding, for it to take a side
_KINDS = 6
_MEASUREMENT = r"/\d+(?:[.,]\d+)? ?(?:mm|cm)/"
_HEADER = """\
# A draft by `repsnet findings suggest`, from {reports:,} reports. The likeliest come first.
# Delete what is no finding, merge entries that mean the same, and add synonyms. Then check it
# with `repsnet findings label`. docs/findings.md has every key.
"""


class SuggestedFinding(FindingCount):
    synonyms: list[str]
    kinds: list[str]  # longer names that count as this finding: "sessile polyp", for "polyp"


class Suggestion(BaseModel):
    output: str
    language: str | None  # None: one without cue lists
    reports: int
    findings: list[SuggestedFinding]
    warnings: list[str]


def suggest(reports: Sequence[ReportText], output: str, most: int) -> tuple[Suggestion, str]:
    """A draft of at most `most` findings for the file `output`, and that file's text."""
    some = sample(reports)
    patients = _sentences_by_patient(some)
    sentences = list(dict.fromkeys(sentence for one in patients for sentence in one))
    language = detect_language(sentences[:: max(1, len(sentences) // _DETECTED_FROM)])
    common = frozenset(common_words((report.owner, report.text) for report in some))
    # More than are wanted, since some will turn out to be people's names.
    found = find_terms(patients, language, min_patients=MIN_PATIENTS, limit=2 * most + 10)
    chosen = list(_named(found, language, common).items())[:most]
    if not chosen:
        raise RepsNetError(
            f"No phrase reads as a finding in the reports of {MIN_PATIENTS} patients or more. "
            "Give more reports, or write a vocabulary by hand as docs/findings.md shows."
        )
    findings = [
        Finding(
            name=name,
            question=language.question.format(name),
            synonyms=[one for one in _spellings(term, common) if fold(one) != fold(name)],
        )
        for name, term in chosen
    ]
    name = PurePosixPath(output).stem
    vocabulary = _vocabulary(name, findings, language, sentences)
    vocabulary = _with_sides(labeller_for(vocabulary), language, sentences)
    labeller = labeller_for(vocabulary)
    rows = [label_row(labeller, report) for report in some]
    counts = count_findings(vocabulary.names, rows, ExampleSentences(labeller, some, common))
    suggestion = Suggestion(
        output=output,
        language=language.name,
        reports=len(some),
        findings=[
            SuggestedFinding(**dict(count), synonyms=finding.synonyms, kinds=_kinds(term, common))
            for count, finding, (_, term) in zip(counts, findings, chosen, strict=True)
        ],
        warnings=list(_warnings(vocabulary, language, len(some), len(reports))),
    )
    return suggestion, _annotated(vocabulary, suggestion)


def _sentences_by_patient(reports: Iterable[ReportText]) -> list[list[str]]:
    """Each patient's sentences, without those that hold an identifier."""
    patients: defaultdict[str, list[str]] = defaultdict(list)
    for report in reports:
        patients[report.owner] += split_sentences(" ".join(report.text.split()))
    usable = {
        sentence
        for sentence in {sentence for one in patients.values() for sentence in one}
        if len(sentence) <= _LONGEST_SENTENCE and not any(identifiers_in(sentence))
    }
    return [[sentence for sentence in one if sentence in usable] for one in patients.values()]


def _is_common(text: str, common: Collection[str]) -> bool:
    return all(term.word in common for term in terms(text))


def _spellings(term: CandidateTerm, common: Collection[str]) -> list[str]:
    """A term's spellings, if one is common: its inflections are then as safe to show."""
    return term.spellings if any(_is_common(one, common) for one in term.spellings) else []


def _kinds(term: CandidateTerm, common: Collection[str]) -> list[str]:
    kinds = sorted(term.kinds, key=lambda kind: -kind.stated)
    return [kind.spellings[0] for kind in kinds if _spellings(kind, common)][:_KINDS]


def _named(
    found: Iterable[CandidateTerm], language: Language, common: Collection[str]
) -> dict[str, CandidateTerm]:
    """The terms that are no person's name, each under its name as the reports write it."""
    named: dict[str, tuple[str, CandidateTerm]] = {}
    for term in found:
        name = term.spellings[0]
        pattern = re.compile(re.escape(name), re.IGNORECASE)
        written = [match for one in sorted(term.contexts) if (match := pattern.search(one))]
        # "Cardiomegaly." is never seen in lower case, and so looks like a name.
        opens = " " not in name and written and all(match.start() == 0 for match in written)
        if opens or _spellings(term, common):
            if language.capitals and written:
                name = Counter(match[0] for match in written).most_common(1)[0][0]
            named.setdefault(fold(name), (name, term))
    return dict(named.values())


def _vocabulary(
    name: str, findings: list[Finding], language: Language, sentences: Iterable[str]
) -> FindingsVocabulary:
    folded = [fold(sentence) for sentence in sentences]

    def is_used(phrase: str) -> bool:
        matcher, literal = Matcher([phrase], {}, "cues"), "" if is_pattern(phrase) else fold(phrase)
        return any(matcher.spans(one) for one in folded if literal in one)

    def used(*roles: Role) -> list[str]:
        return [cue for role in roles for cue in language.cues.get(role, ()) if is_used(cue)]

    def cues(before: Role, after: Role, lookalikes: list[str]) -> Cues:
        behind = used(after)
        stops = [",", *used("presented")] if behind else []
        return Cues(before=used(before), after=behind, lookalikes=lookalikes, after_stops=stops)

    denials = used("denies_next", "denies_previous")
    # "Cannot be ruled out" denies nothing.
    lookalikes = [
        phrase
        for phrase in used("not_cues", "hedges_next", "hedges_previous")
        if Matcher(denials, {}, "cues").spans(fold(phrase))
    ]
    sides: dict[str, list[str]] = {side: words for side in SIDES if (words := used(side))}
    both = {"side": {"bilateral": ["left", "right"]}} if len(sides) == len(SIDES) else {}
    return FindingsVocabulary(
        name=name,
        findings=findings,
        attributes={"side": sides} if sides else {},
        combinations=both,
        separators=used("links") if sides else [],
        measurements=[_MEASUREMENT] if is_used(_MEASUREMENT) else [],
        denials=cues("denies_next", "denies_previous", lookalikes),
        hedges=cues("hedges_next", "hedges_previous", []),
        terminators=used("ends_scope"),
        comparisons=used("compares"),
    )


def _with_sides(
    labeller: Labeller, language: Language, sentences: Iterable[str]
) -> FindingsVocabulary:
    """The labeller's vocabulary, in which only the findings that are given a side take one."""
    vocabulary = labeller.vocabulary
    stated = [item for sentence in sentences for item in labeller.attributes(sentence).items()]
    total = Counter(name for name, _ in stated)
    sided = Counter(name for name, attributes in stated if attributes)

    def change(name: str) -> Mapping[str, object]:
        if sided[name] <= _SIDED * total[name]:
            return {"attributes": []} if vocabulary.attributes else {}
        return {"phrase": language.phrase and language.phrase.format(name)}

    findings = [one.model_copy(update=change(one.name)) for one in vocabulary.findings]
    return vocabulary.model_copy(update={"findings": findings})


def _warnings(
    vocabulary: FindingsVocabulary, language: Language, read: int, given: int
) -> Iterable[str]:
    if language.name is None:
        yield (
            "There are no cue lists for this language, so the entries are only recurring phrases, "
            'and a denied one is labelled present. Add your words for "no" under `denials`, and '
            "those for doubt under `hedges`, before you train with it."
        )
    elif not (vocabulary.denials.before or vocabulary.denials.after):
        yield "No denial was recognised. If the reports have any, add their words under `denials`."
    if read < given:
        yield f"The draft and its counts are from {read:,} random reports of the {given:,}."


def _annotated(vocabulary: FindingsVocabulary, suggestion: Suggestion) -> str:
    """The vocabulary's YAML, with each finding's counts and examples as comments above it."""
    findings, lines = iter(suggestion.findings), [_HEADER.format(reports=suggestion.reports)]
    lines += [f"# Warning: {warning}\n" for warning in suggestion.warnings]
    for line in dump_vocabulary(vocabulary).splitlines(keepends=True):
        if line.startswith("- name: "):
            one = next(findings)
            lines.append(f"\n# present in {one.present:,} reports, absent in {one.absent:,}\n")
            lines += [f"# includes: {', '.join(one.kinds)}\n"] if one.kinds else []
            lines += [f"#   {example}\n" for example in one.examples]
        elif not line.startswith((" ", "-")):
            lines.append("\n")
        lines.append(line)
    return "".join(lines)
