"""Splits by hash: the order of rows does not matter, and added data moves no earlier study."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence

from repsnet.data.options import SplitRule
from repsnet.data.patients import patient_key
from repsnet.data.rows import IngestLog, counted
from repsnet.data.schema import SPLITS, Case, Example, Split, Study
from repsnet.data.sharing import image_keys
from repsnet.data.studies import DecodedRow, PendingStudy


def assign_splits(
    studies: Sequence[PendingStudy], rule: SplitRule, log: IngestLog, *, first: bool = True
) -> list[Case]:
    """Give each example its split. Only a `first` source is moved to fill an empty split."""
    given = {split for pending in studies for _, split in pending.answers if split}
    resplit = rule.resplit or not given
    by_question = not resplit and _test_reuses_training_images(studies)

    groups = linked_groups([pending.study for pending in studies])
    units = [
        [f"{group}\n{_words(a.question)}" if by_question else group for a, _ in pending.answers]
        for group, pending in zip(groups, studies, strict=True)
    ]
    free = {
        unit
        for pending, names in zip(studies, units, strict=True)
        for unit, (_, split) in zip(names, pending.answers, strict=True)
        if not pending.fixed and (resplit or split == "train")
    }
    moved: dict[str, Split] = {}
    if resplit and not rule.test_where:
        moved |= dict.fromkeys(_hash_sample(free, "test", rule.test_fraction, first), "test")
    if (resplit or "validation" not in given) and not rule.validation_where:
        drawn = _hash_sample(free - moved.keys(), "validation", rule.validation_fraction, first)
        moved |= dict.fromkeys(drawn, "validation")
    warning = _patient_warning([pending.study for pending in studies], first)
    if resplit and free:
        how = "your conditions, and otherwise by hash" if rule.by_condition else "hash"
        whole = "studies" if warning else "patients, studies"
        log.note(f"Splits were made by {how}, keeping {whole} and equal images whole.")
    elif moved:
        how = "study" if warning else "patient and study"
        how = "question, as the source's test split is" if by_question else how
        log.note(f"The source has no validation split: one was cut from train by {how}.")
    if (
        warning
        and studies
        and not by_question
        and (moved or rule.by_condition or (resplit and free))
    ):
        log.note(warning)

    cases = []
    for pending, names in zip(studies, units, strict=True):
        examples = []
        for unit, (a, split) in zip(names, pending.answers, strict=True):
            if pending.fixed or resplit or split is None or split == "train":
                split = pending.fixed or moved.get(unit, "train")
            assert a.id is not None and a.kind is not None
            extras = a.alternatives, a.answer_type, a.category
            examples.append(
                Example(a.id, pending.study.id, split, a.question, a.answer, a.kind, *extras)
            )
        cases.append(Case(pending.study, tuple(examples)))
    return cases


def _patient_warning(studies: Sequence[Study], first: bool) -> str | None:
    """Why splits that are made here may not keep every patient whole."""
    keys = [patient_key(study.patient_id) for study in studies if study.patient_id]
    remedy = "If a table has a column that tells them apart, pass --column patient_id=NAME."
    if not keys:
        cause = "no column, path or DICOM tag says who they are"
        return f"Patients could not be kept whole: {cause}. {remedy}"
    if blank := len(studies) - len(keys):
        return (
            f"The patient id is blank in {blank:,} of {len(studies):,} studies, whose patients "
            "could not be kept whole. Fill it in."
        )
    if first and keys[1:] and len(set(keys)) == 1:
        alike = counted(len(keys), "study", "studies")
        return f"All {alike} have the same patient id, so they could not be divided. {remedy}"
    return None


def linked_groups(studies: Sequence[Study]) -> list[str]:
    """Each study's connected component, where a patient or a shared image links two."""
    parent: dict[str, str] = {}

    def root(name: str) -> str:
        while (above := parent.setdefault(name, name)) != name:
            parent[name] = parent[above]  # halve the path
            name = parent[name]
        return name

    first_cluster: dict[str, str] = {}
    for study, images in zip(studies, image_keys(studies), strict=True):
        links = [f"study:{study.id}", *images]
        if study.patient_id:
            links.append(f"patient:{patient_key(study.patient_id)}")
        for link in links:
            other = first_cluster.setdefault(link, study.owner)
            # The smallest name wins, whatever the order; "patient:" sorts before "study:".
            low, high = sorted((root(study.owner), root(other)))
            parent[high] = low
    return [root(study.owner) for study in studies]


def _hash_sample(units: set[str], split: Split, fraction: float, fill: bool) -> set[str]:
    """About this fraction of the units; with `fill`, of very few at least one and never all."""
    position = {unit: _unit_hash(f"{split}\n{unit}") for unit in units}
    drawn = {unit for unit in units if position[unit] < fraction}
    if not fill or fraction == 0:
        return drawn
    ranked = sorted(units, key=position.__getitem__)
    return {ranked[0], *drawn} - {ranked[-1]} if ranked else set()


def _unit_hash(key: str) -> float:
    return int.from_bytes(hashlib.sha256(key.encode()).digest()[:8]) / 2**64


def _words(question: str) -> str:
    # Not normalise_question: a better normaliser must never move anyone's validation rows.
    return " ".join(re.findall(r"\w+", question.casefold()))


def _test_reuses_training_images(studies: Sequence[PendingStudy]) -> bool:
    """Whether the source divides questions rather than images. A stray leak does not count."""
    shown = list(zip(studies, image_keys([one.study for one in studies], exact=True), strict=True))
    trained = {
        image
        for pending, images in shown
        if any(split == "train" for _, split in pending.answers)
        for image in images
    }
    reused = [
        not trained.isdisjoint(images)
        for pending, images in shown
        for _, split in pending.answers
        if split == "test"
    ]
    return 2 * sum(reused) > len(reused)


def keep_apart(
    decoded: Sequence[DecodedRow],
    earlier: Mapping[str, Case],
    rule: SplitRule,
    log: IngestLog,
    *,
    train_only: bool,
    may_hold_out_drafts: bool = False,
) -> list[DecodedRow]:
    """Pin rows to their patient's earlier split, and leave out those that would leak."""
    drafts = list(filter(_is_reviewed, decoded))
    if may_hold_out_drafts and not (earlier or train_only) and 2 * len(drafts) > len(decoded):
        drafts = []  # or there would be nothing to validate on
        log.note("Most reports began as a model's drafts, so scores on them will flatter it.")
    if not (earlier or rule.by_condition or train_only or drafts):
        return list(decoded)
    cases = list(earlier.values())
    groups = linked_groups([*(case.study for case in cases), *(row.study for row in decoded)])
    settled: dict[str, set[Split]] = defaultdict(set)
    for group, case in zip(groups, cases, strict=False):
        settled[group].update(example.split for example in case.examples)
    grouped = list(zip(groups[len(cases) :], decoded, strict=True))
    # A patient on both sides of a date stays with the earlier, as if added month by month.
    first: dict[str, Split] = {}
    for group, row in grouped if rule.by_condition else ():
        split = row.split or "train"
        first[group] = min(first.get(group, split), split, key=SPLITS.index)

    cuts_validation = all(row.split != "validation" for row in decoded)
    reviewed = {group for group, row in grouped if drafts and _is_reviewed(row)}
    kept = []
    for group, row in grouped:
        trains = train_only or (group in reviewed and row.split in (None, "train"))
        allowed = {"train"} if trains else _allowed(row.split, rule, cuts_validation)
        existing = settled.get(group, set())
        if row.base and len(row.answers) <= len(row.replaces):  # no new example, no new leak
            existing = {example.split for example in earlier[row.study.id].examples}
        if not existing and row.split != first.get(group, row.split):
            existing = {first[group]} if first[group] != "train" else _allowed("train", rule, True)
        if len(existing) > 1 or not existing <= allowed:
            names = " or ".join(split for split in SPLITS if split in existing)
            log.leave_out(row.where, f"its patient or an image of it is in {names}")
            continue
        if existing or trains:
            row.fixed = existing.copy().pop() if existing else "train"
        elif rule.by_condition and row.split != "train":
            row.fixed = row.split
        kept.append(row)
    return kept


def _is_reviewed(row: DecodedRow) -> bool:
    """Whether the row began as a model's draft, which is no fair test however it was corrected."""
    return "drafted_by" in row.study.metadata


def _allowed(split: Split | None, rule: SplitRule, cuts_validation: bool) -> set[Split]:
    """The splits that a row with this split could end up in."""
    if split is None:
        return set(SPLITS)
    if split != "train":
        return {split}
    allowed: set[Split] = {"train"}
    if not rule.validation_where and cuts_validation:
        allowed.add("validation")
    if rule.by_condition and not rule.test_where:
        allowed.add("test")
    return allowed
