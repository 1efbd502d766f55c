"""Merging of a source's rows into earlier studies: duplicates, additions and corrections."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from repsnet.data.options import IngestOptions
from repsnet.data.patients import same_patient
from repsnet.data.rows import AMENDED, BadRowError, IngestLog, QAPair, SourceRow, counted
from repsnet.data.schema import Case, Example, Study
from repsnet.data.sharing import pictures_of, with_originals
from repsnet.data.studies import DecodedRow, PendingStudy, latest, with_images
from repsnet.errors import RepsNetError
from repsnet.imaging.limits import MOST_IMAGES
from repsnet.imaging.sampling import uniform_sample
from repsnet.text.answers import normalise_question
from repsnet.text.sections import is_placeholder

ALREADY_THERE = "already in the dataset"
_CORRECTED_SINCE = "corrected by a later source"
_OTHER_IMAGES = (
    "the dataset has a study with this id and other images; if these replace them, pass "
    "--replace, and if it is another study, give it another study_id"
)
_OTHER_ANSWER = (
    "an earlier source has this study with another answer to the same question; to correct it, "
    "add this source afterwards with --append"
)
_OLD_ANSWER = (
    "a correction has replaced this answer; if the row is older, pass --skip-bad, and if it is "
    "newer, --replace"
)
_SEVERAL_ANSWERS = (
    "the dataset has several other answers to this question; to add to them, repeat them in the "
    "source, and to drop them, pass --replace"
)

_QuestionKey = tuple[str, str]  # a study's id and a normalised question


class DatasetBuilder:
    """The dataset as it grows, source by source."""

    def __init__(self, cases: Iterable[Case] = (), replaced: Iterable[str] = ()) -> None:
        self.cases = {case.study.id: case for case in cases}
        # Digests of answers that were corrected, so that an old export cannot bring them back.
        self.replaced = set(replaced)
        # By this command's sources, whose order is their age.
        self._stated: set[_QuestionKey] = set()
        self._maybe_stale: list[tuple[IngestLog, str, set[_QuestionKey]]] = []

    def mark_copies(self, originals: Mapping[str, str]) -> None:
        studies = with_originals([case.study for case in self.cases.values()], originals)
        self.cases = {it.id: Case(it, self.cases[it.id].examples) for it in studies}

    def has_text_of(self, row: SourceRow) -> bool:
        """Whether the dataset has this row, as far as its id and its text show."""
        is_named = row.answers and not row.named_by_files
        return bool(is_named) and self._has_text(row.study_id or "", row.patient_id, row.answers)

    def has_study_of(self, row: SourceRow, options: IngestOptions) -> bool:
        """Whether the row's id names a study of the dataset, and not another source's namesake."""
        name = row.study_id or ""
        is_named = options.append and not row.named_by_files
        answers = () if is_named else row.answers
        return bool(is_named or answers) and self._has_text(name, row.patient_id, answers)

    def join(
        self, decoded: Sequence[DecodedRow], options: IngestOptions, log: IngestLog
    ) -> list[DecodedRow]:
        """The rows that add something, under the ids of the studies that they belong to."""
        joined: list[DecodedRow] = []
        for name, rows in self._by_study(decoded, options, log).items():
            if name not in self.cases:
                joined += rows if options.replace else self._not_amended(name, rows, log)
            elif study := _revised(self.cases[name].study, rows, options):
                joined += self._new_rows(self.cases[name], study, rows, options, log)
            else:
                for row in rows:
                    log.fault(row.where, BadRowError(_OTHER_IMAGES))
        return joined

    def add(self, studies: Sequence[PendingStudy], cases: Sequence[Case], log: IngestLog) -> None:
        """Add studies. A correction takes the id and the position of the example it replaces."""
        for pending, case in zip(studies, cases, strict=True):
            before, new = self.cases.get(case.study.id), list(case.examples)
            examples = []
            for old in before.examples if before else ():
                if old not in pending.replaces:
                    examples.append(old)
                    continue
                self.replaced.add(_digest(old.study_id, old))
                if correction := next(
                    (one for one in new if _question(one) == _question(old)), None
                ):
                    new.remove(correction)
                    examples.append(replace(correction, id=old.id))
            self.cases[case.study.id] = Case(case.study, (*examples, *new))
            self._stated.update((case.study.id, _question(one)) for one in case.examples)
        if corrected := sum(len(pending.replaces) for pending in studies):
            log.note(f"{counted(corrected, 'earlier answer')} replaced by a correction.")

    def drop_amended(self, log: IngestLog) -> None:
        """Take out the studies whose reports have had an addendum since they were added."""
        dropped = [self.cases.pop(name) for name in log.amended if name in self.cases]
        self.replaced.update(_digest(e.study_id, e) for case in dropped for e in case.examples)
        if dropped and not self.cases:
            raise RepsNetError("every report of the dataset has an addendum. Add other studies.")
        if dropped:
            studies = counted(len(dropped), "earlier study", "earlier studies")
            log.note(f"{studies} taken out of the dataset: {AMENDED}.")

    def close(self) -> None:
        """Report rows with an answer that was once replaced, unless a later source settled it."""
        for log, where, asked in self._maybe_stale:
            if asked <= self._stated:
                log.leave_out(where, _CORRECTED_SINCE)
            else:
                log.fault(where, BadRowError(_OLD_ANSWER))

    def _not_amended(
        self, name: str, rows: Sequence[DecodedRow], log: IngestLog
    ) -> Iterator[DecodedRow]:
        """An old export must not bring back a study that was taken out."""
        for row in rows:
            if all(_digest(name, pair) in self.replaced for pair in row.answers):
                log.leave_out(row.where, AMENDED)
            else:
                yield row

    def _has_text(self, name: str, patient_id: str | None, answers: Iterable[QAPair]) -> bool:
        if not (case := self.cases.get(name)):
            return False
        known = {(example.question, example.answer) for example in case.examples}
        return same_patient(patient_id, case.study.patient_id) and all(
            (a.question, a.answer) in known or is_placeholder(a.answer) for a in answers
        )

    def _by_study(
        self, decoded: Sequence[DecodedRow], options: IngestOptions, log: IngestLog
    ) -> dict[str, list[DecodedRow]]:
        """The rows by study id. A taken id means the same study only if they share an image."""
        by_id: dict[str, list[DecodedRow]] = defaultdict(list)
        for row in decoded:
            by_id[row.study.id].append(row)
        by_images: dict[frozenset[str], list[Study]] = defaultdict(list)
        for case in self.cases.values() if options.append else ():
            by_images[pictures_of([case.study])].append(case.study)
        studies: dict[str, list[DecodedRow]] = defaultdict(list)
        # File names may be used again for other studies, but not with an old image among them,
        # nor all with their old text.
        again = [row for row in decoded if row.study.id in self.cases]
        is_same_table = any(
            pictures_of([row.study]) & pictures_of([self.cases[row.study.id].study])
            for row in again
        ) or all(self._has_text(e.study.id, e.study.patient_id, e.answers) for e in again)
        renamed = 0
        for name, rows in by_id.items():
            hashes, first = pictures_of(row.study for row in rows), rows[0]
            old = self.cases[name].study if name in self.cases else None
            if not old or hashes.isdisjoint(pictures_of([old])):
                same_images = by_images.get(hashes, []) if first.named_by_files else []
                same_images = [
                    s for s in same_images if same_patient(s.patient_id, first.study.patient_id)
                ]
                keeps_id = options.append and (
                    options.replace or is_same_table or not first.named_by_files
                )
                if len(same_images) == 1:  # without an id, a study is known by its images
                    name = same_images[0].id
                elif old and not keeps_id:
                    name, renamed = f"{name}@{min(hashes)[:8]}", renamed + 1
            studies[name] += [replace(row, study=replace(row.study, id=name)) for row in rows]
        if renamed:
            log.note(
                f"{counted(renamed, 'study', 'studies')} had the id of an earlier one with other "
                "images, and got a suffix."
            )
        return studies

    def _new_rows(
        self,
        case: Case,
        study: Study,
        rows: Sequence[DecodedRow],
        options: IngestOptions,
        log: IngestLog,
    ) -> Iterator[DecodedRow]:
        known = {(example.question, example.answer) for example in case.examples}
        repeated = {(a.question, a.answer) for row in rows for a in row.answers}
        stale = [old for old in case.examples if (old.question, old.answer) not in repeated]
        for row in rows:
            new = [a for a in row.answers if (a.question, a.answer) not in known]
            asked = {_question(a) for a in new}
            replaces = tuple(old for old in stale if _question(old) in asked)
            corrected = {(study.id, _question(old)) for old in replaces}
            is_old = any(_digest(study.id, a) in self.replaced for a in new)
            if replaces and not options.append:
                log.fault(row.where, BadRowError(_OTHER_ANSWER))
            elif len(replaces) > len(corrected) and not options.replace:
                log.fault(row.where, BadRowError(_SEVERAL_ANSWERS))
            elif is_old and not (options.replace or corrected <= self._stated):
                self._maybe_stale.append((log, row.where, corrected))
            elif new or study != case.study:
                known.update((a.question, a.answer) for a in new)
                answers = (replace(a, id=None) if replaces else a for a in new)
                own = replace(with_images(row.study, [study]), time=study.time)
                yield replace(row, study=own, answers=(*answers,), base=study, replaces=replaces)
            else:
                log.leave_out(row.where, ALREADY_THERE)
        self._stated.update((study.id, _question(e)) for e in case.examples if e not in stale)


def _revised(old: Study, rows: Sequence[DecodedRow], options: IngestOptions) -> Study | None:
    """The study as appended rows describe it; None if they give it other images unasked."""
    if not options.append:
        return old
    studies = [row.study for row in rows]
    ours, theirs = pictures_of([old]), pictures_of(studies)
    # It was sampled, by --max-images or because a dataset of format 2 kept no more of a series.
    kept = old.all_images if options.max_images else old.images
    is_sample = ours < theirs and len(kept) >= (options.max_images or MOST_IMAGES)
    brings_series = any(study.series for study in studies) and not options.max_images
    if options.replace and (brings_series or (ours != theirs and not is_sample)):
        old = with_images(old, studies)
        stills = uniform_sample(old.images, options.max_images or MOST_IMAGES)
        old = replace(old, images=tuple(stills))
    elif not (theirs <= ours or is_sample):
        return None
    metadata: Mapping[str, str] = {k: v for study in studies for k, v in study.metadata.items()}
    return replace(
        old,
        patient_id=next(filter(None, (study.patient_id for study in (old, *studies))), None),
        context=next(filter(None, (study.context for study in (*studies, old))), None),
        metadata={**old.metadata, **metadata},
        time=latest(studies) or old.time,
    )


def _question(pair: QAPair | Example) -> str:
    return normalise_question(pair.question)


def _digest(study_id: str, pair: QAPair | Example) -> str:
    text = "\0".join((study_id, pair.question, pair.answer))
    return hashlib.sha256(text.encode()).hexdigest()[:32]
