"""The check: text is read back with the vocabulary, and revised until it says what was planned."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

from repsnet.findings.cleaning import Cleaner
from repsnet.findings.labeller import Labeller
from repsnet.findings.phrasebook import Phrasebook
from repsnet.findings.vocabulary import Change as Change
from repsnet.text.sentences import join_sentences, sentence_spans
from repsnet.text.words import words

# What a sentence rests on: it states a planned finding; it denies only findings that the model can
# detect; it is customary wording for the reader to confirm; or the reader wrote it.
Basis = Literal["finding", "excluded", "unchecked", "reader"]

_NONE = frozenset[str]()
_EXTENT = ("location", "measurement")


@dataclass(frozen=True)
class Statement:
    """What is to be said of a finding that is present."""

    hedged: bool = False
    attributes: Mapping[str, str] = field(default_factory=dict)
    change: Change | None = None  # any but "resolved"


@dataclass(frozen=True)
class Plan:
    """The findings that a text must state. Once there is a plan, it may state no other."""

    present: Mapping[str, Statement] = field(default_factory=dict)
    absent: frozenset[str] = _NONE  # those that the model, or the reader, can vouch for
    resolved: frozenset[str] = _NONE  # those of `absent` that the earlier study had

    @property
    def changes(self) -> dict[str, Change]:
        gone: dict[str, Change] = dict.fromkeys(sorted(self.resolved), "resolved")
        return {name: one.change for name, one in self.present.items() if one.change} | gone

    def without_changes(self) -> "Plan":
        present = {name: replace(one, change=None) for name, one in self.present.items()}
        return Plan(present, self.absent)


@dataclass(frozen=True)
class CheckedSentence:
    start: int
    end: int
    basis: Basis
    findings: list[str]  # those that it states, or else denies
    source: int | None  # where it began in the writer's text; None if the check wrote it


@dataclass
class CheckedText:
    text: str = ""
    sentences: list[CheckedSentence] = field(default_factory=list)


class Checker:
    """Revises text to agree with a plan. Without a labeller, it only cleans and deduplicates."""

    def __init__(self, labeller: Labeller | None, phrasebook: Phrasebook) -> None:
        self.labeller, self.phrasebook = labeller, phrasebook
        self.cleaner = Cleaner(labeller, phrasebook.common_words)
        self.comparing_cleaner = Cleaner(labeller, phrasebook.common_words, earlier=True)

    def revise(
        self,
        text: str,
        plan: Plan | None,
        *,
        earlier: bool = False,
        kept: Collection[str] = (),
        partial: bool = False,
    ) -> CheckedText:
        """Leave out the sentences that go against the plan, and add those that it lacks.

        Unless an `earlier` study was read, nothing compares, whatever the text or the plan says.
        The sentences in `kept` are a reader's, and stay. A `partial` text is still being written:
        its result is the start of whatever the whole text will give.
        """
        plan = plan.without_changes() if plan and not earlier else plan
        revision, readers = _Revision(self, plan, earlier), set(map(_key, kept))
        spans = sentence_spans(text)
        for start, end in spans:
            if _key(text[start:end]) in readers:
                revision.stated |= self.present(text[start:end])
                revision.resolved |= self.resolved(text[start:end])
        offset = 0
        for start, end in spans[:-1] if partial else spans:
            sentence, gap, offset = text[start:end], text[offset:start], end
            if _key(sentence) in readers:
                revision.add(sentence, start, gap, "reader")
                continue
            if not self.present(sentence):
                revision.add_missing_findings()  # findings lead, where a reader looks first
                if not self.resolved(sentence):
                    revision.add_missing_resolutions()
            if revision.accepts(sentence):
                revision.add(sentence, start, gap)
            else:
                revision.leave_out(sentence)
        if not partial:
            revision.add_missing_findings()
            revision.add_missing_resolutions()
            revision.add_missing_denials()
        return revision.result

    def present(self, sentence: str) -> frozenset[str]:
        return self.labeller.present(sentence) if self.labeller else _NONE

    def denied(self, sentence: str) -> frozenset[str]:
        return self.labeller.denied(sentence) if self.labeller else _NONE

    def resolved(self, sentence: str) -> frozenset[str]:
        changes = self.labeller.changes(sentence) if self.labeller else {}
        return frozenset(name for name, change in changes.items() if change == "resolved")

    def word(self, finding: str, statement: Statement) -> str:
        """The team's most used sentence that says just this, or else the vocabulary's."""
        sentences = self.phrasebook.changes if statement.change else self.phrasebook.statements
        own = (one for one in sentences if self.present(one) == {finding})
        exact = (one for one in own if self.says(one, {finding: statement}))
        return next(exact, None) or self._plainly(finding, statement)

    def word_resolution(self, finding: str) -> str | None:
        """As `word`. A side or a size would be the earlier study's, which nothing has predicted."""
        assert self.labeller is not None
        own = (one for one in self.phrasebook.changes if self.resolved(one) == {finding})
        exact = (one for one in own if not self.labeller.details(one))
        return next(exact, None) or self.labeller.resolution(finding)

    def says(self, sentence: str, planned: Mapping[str, Statement]) -> bool:
        """Whether it states only planned findings, as surely as planned and in as much detail."""
        assert self.labeller is not None
        labeller, stated = self.labeller, self.present(sentence)
        if not stated <= planned.keys():
            return False
        plain = {name: self._plainly(name, planned[name]) for name in stated}
        certainty, attributes = labeller.label(sentence), labeller.attributes(sentence)
        changes = labeller.changes(sentence)
        allowed = frozenset[tuple[str, str]]().union(*map(labeller.details, plain.values()))
        return labeller.details(sentence) <= allowed and all(
            certainty[name] == labeller.label(model).get(name)
            and attributes[name] == labeller.attributes(model).get(name)
            and changes.get(name) == planned[name].change
            for name, model in plain.items()
        )

    def _plainly(self, finding: str, statement: Statement) -> str:
        assert self.labeller is not None
        return self.labeller.statement(
            finding, statement.attributes, hedged=statement.hedged, change=statement.change
        )


class _Revision:
    """A revised text, built sentence by sentence with no look-ahead, so that it can stream."""

    def __init__(self, checker: Checker, plan: Plan | None, earlier: bool) -> None:
        self._checker, self._plan = checker, plan
        self._cleaner = checker.comparing_cleaner if earlier else checker.cleaner
        self._seen: set[tuple[str, ...]] = set()
        self.result = CheckedText()
        self.stated = self.denied = self.resolved = _NONE
        self._to_deny = self._retracted = _NONE

    def accepts(self, sentence: str) -> bool:
        checker, plan = self._checker, self._plan
        key, stated, denied = _key(sentence), checker.present(sentence), checker.denied(sentence)
        if not key or key in self._seen or not self._cleaner.is_clean(sentence):
            return False
        if denied & (self.stated | stated) or stated & self.denied:
            return False
        if plan is None or checker.labeller is None:
            return True
        if (denied | checker.labeller.conflicts(sentence)) & plan.present.keys():
            return False
        if checker.labeller.compares(sentence):
            if not checker.labeller.compares_only(sentence, plan.changes):
                return False
            if not stated:
                return not (denied & self.resolved or checker.labeller.details(sentence))
        if stated:  # its basis would vouch for whatever it also denies
            new = not stated <= self.stated
            return new and denied <= plan.absent and checker.says(sentence, plan.present)
        # "No large effusion" claims no size. Elsewhere a detail belongs to something that the
        # vocabulary has no name for, and so that nothing has predicted.
        details = checker.labeller.details(sentence)
        return not any(kind in _EXTENT or not denied for kind, _ in details)

    def add(
        self, sentence: str, source: int | None = None, gap: str = "", basis: Basis | None = None
    ) -> None:
        stated, denied = self._checker.present(sentence), self._checker.denied(sentence)
        self._seen.add(_key(sentence))
        self.stated, self.denied = self.stated | stated, self.denied | denied
        self.resolved |= self._checker.resolved(sentence)
        before = self.result.text
        text = before + gap + sentence if before and "\n" in gap else _joined(before, sentence)
        basis = basis or self._basis(stated, denied)
        self.result.text = text
        self.result.sentences.append(
            CheckedSentence(
                len(text) - len(sentence), len(text), basis, sorted(stated or denied), source
            )
        )

    def leave_out(self, sentence: str) -> None:
        """Drop a sentence, and note the findings that it named and that may still be denied."""
        if self._plan and (labeller := self._checker.labeller):
            self._retracted |= labeller.present(sentence) & self._plan.absent
            self._to_deny |= self._retracted | labeller.denied(sentence) & {
                *labeller.label(sentence)
            }

    def add_missing_findings(self) -> None:
        for finding, statement in self._plan.present.items() if self._plan else ():
            if finding not in self.stated:
                self.add(self._checker.word(finding, statement))

    def add_missing_resolutions(self) -> None:
        planned = self._plan.resolved if self._plan else _NONE
        for finding in sorted(planned - self.resolved - self.stated):
            if sentence := self._checker.word_resolution(finding):
                self.add(sentence)

    def add_missing_denials(self) -> None:
        """Restore denials that were dropped with a sentence, such as "No effusion or edema"."""
        while wanted := self._to_deny - self.denied - self.stated:
            options = [one for one in self._denials(wanted) if self.accepts(one)]
            if not options:
                return
            self.add(max(options, key=lambda one: len(self._checker.denied(one) & wanted)))

    def _denials(self, wanted: frozenset[str]) -> Iterator[str]:
        """Sentences that deny some of these, and nothing else."""
        checker = self._checker
        assert checker.labeller is not None
        yield from (one for one in checker.phrasebook.denials if checker.denied(one) <= wanted)
        # Only a retraction is worth a sentence that the team never wrote.
        yield from filter(None, map(checker.labeller.denial, sorted(wanted & self._retracted)))

    def _basis(self, stated: frozenset[str], denied: frozenset[str]) -> Basis:
        if self._plan is None:
            return "unchecked"
        if stated:
            return "finding"
        return "excluded" if denied and denied <= self._plan.absent else "unchecked"


def _key(sentence: str) -> tuple[str, ...]:
    return tuple(words(sentence))


def _joined(text: str, sentence: str) -> str:
    """The text and a sentence, with a full stop between them if the text lacks one."""
    if text and len(sentence_spans(f"{text[-80:]} {sentence}")) == len(sentence_spans(text[-80:])):
        text += "."
    return join_sentences([text, sentence])
