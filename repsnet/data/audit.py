"""A dataset's audit for leakage, imbalance and identifiers. Warnings hold no patient text."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from repsnet.data.dataset import Dataset
from repsnet.data.patients import patient_key
from repsnet.data.rows import counted
from repsnet.data.schema import SPLITS, Case, Example, Split, Study
from repsnet.data.sharing import image_keys
from repsnet.data.summary import DatasetOrigin, DatasetSummary, Flagged, Overlap
from repsnet.text.answers import normalise_answer, normalise_question
from repsnet.text.identifiers import KINDS, kinds_in

_HELD_OUT: tuple[Split, ...] = ("validation", "test")
_PAIRS: tuple[tuple[Split, Split], ...] = (  # the most harmful leak first
    ("train", "test"),
    ("train", "validation"),
    ("validation", "test"),
)
_DOMINANT_SHARE = 0.8
_OFTEN_ASKED = 20
_REPEATED_SHARE = 0.1
_SMALL_SPLIT = 30
_RESPLIT = "Ingest with --resplit for a leak-free split."
_LISTED = 100


def inspect_dataset(uri: str | os.PathLike[str]) -> DatasetSummary:
    return Dataset(uri).summary


@dataclass
class _SplitStats:
    """The examples, images, patients and image-question pairs of one split."""

    examples: list[Example] = field(default_factory=list)
    images: set[str] = field(default_factory=set)
    exact: set[str] = field(default_factory=set)  # the images, with copies told apart
    patients: set[str] = field(default_factory=set)
    pairs: set[tuple[frozenset[str], str]] = field(default_factory=set)


def summarise(cases: Sequence[Case], origin: DatasetOrigin) -> DatasetSummary:
    stats = {split: _SplitStats() for split in SPLITS}
    studies = [case.study for case in cases]
    keys = image_keys(studies), image_keys(studies, exact=True)
    for case, images, exact in zip(cases, *keys, strict=True):
        for example in case.examples:
            one = stats[example.split]
            one.examples.append(example)
            one.images |= images
            one.exact |= exact
            one.pairs.add((images, normalise_question(example.question)))
            if case.study.patient_id:
                one.patients.add(patient_key(case.study.patient_id))
    examples = [example for one in stats.values() for example in one.examples]
    overlaps = _overlaps(stats)
    unseen = {split: _unseen(stats[split], stats["train"]) for split in _HELD_OUT}
    identifiers = _find_identifiers(cases)
    warnings = [
        *_leak_warnings(overlaps, stats),
        *_answer_warnings(stats, unseen),
        *_imbalance_warnings(stats["train"]),
        *_size_warnings(stats),
        *_identifier_warnings(identifiers),
    ]
    if bad := sum(counts.bad for counts in origin.sources):
        warnings.append(
            f"{counted(bad, 'bad row')} of the source left out, and in no score. "
            "`repsnet inspect --json` lists them."
        )
    return DatasetSummary(
        **{name: getattr(origin, name) for name in DatasetOrigin.model_fields},
        studies=len(cases),
        patients=len({patient for one in stats.values() for patient in one.patients}),
        images=len({image.sha256 for study in studies for image in study.all_images}),
        copies=_count_copies(studies),
        series=sum(len(study.series) for study in studies),
        linked=sum(study.earlier is not None for study in studies),
        examples=len(examples),
        questions=len({question for one in stats.values() for _, question in one.pairs}),
        splits={split: len(one.examples) for split, one in stats.items()},
        kinds=dict(sorted(Counter(example.kind for example in examples).items())),
        metadata_columns=sorted({column for case in cases for column in case.study.metadata}),
        overlaps=overlaps,
        unseen_answers=unseen,
        identifiers=identifiers,
        warnings=warnings,
    )


def _count_copies(studies: Sequence[Study]) -> int:
    pictures = {image.picture: image.identity for study in studies for image in study.images}
    return len(pictures) - len(set(pictures.values()))


def _overlaps(stats: dict[Split, _SplitStats]) -> list[Overlap]:
    overlaps = []
    for earlier, split in _PAIRS:
        a, b = stats[earlier], stats[split]
        overlap = Overlap(
            split=split,
            earlier=earlier,
            images=len(a.images & b.images),
            patients=len(a.patients & b.patients),
            image_questions=len(a.pairs & b.pairs),
            copies=max(len(a.images & b.images) - len(a.exact & b.exact), 0),
        )
        if overlap.images or overlap.patients:
            overlaps.append(overlap)
    return overlaps


def _leak_warnings(overlaps: Sequence[Overlap], stats: dict[Split, _SplitStats]) -> list[str]:
    warnings: list[str] = []
    for overlap in overlaps:
        held_out = stats[overlap.split]
        shared = (
            (overlap.images, len(held_out.images), "images"),
            (overlap.patients, len(held_out.patients), "patients"),
            (overlap.image_questions, len(held_out.pairs), "image-question pairs"),
        )
        counts = " and ".join(f"{n:,} of its {total:,} {what}" for n, total, what in shared if n)
        text = f"Leak: {overlap.split} shares {counts} with {overlap.earlier}."
        if overlap.copies:
            text += f" Resized or re-saved copies are {overlap.copies:,} of those images."
        if not warnings:
            text += f" Scores there overstate how a model does on new patients. {_RESPLIT}"
        warnings.append(text)
    return warnings


def _unseen(held_out: _SplitStats, train: _SplitStats) -> int:
    known = {normalise_answer(e.answer) for e in train.examples if e.kind == "closed"}
    return sum(
        known.isdisjoint(map(normalise_answer, (example.answer, *example.alternatives)))
        for example in held_out.examples
        if example.kind == "closed"
    )


def _answer_warnings(stats: dict[Split, _SplitStats], unseen: dict[Split, int]) -> list[str]:
    if not stats["train"].examples:
        return []
    warnings = []
    counts = [
        f"{count:,} of {sum(e.kind == 'closed' for e in stats[split].examples):,} in {split}"
        for split, count in unseen.items()
        if count
    ]
    if counts:
        warnings.append(
            f"Some closed answers never occur in train: {', '.join(counts)}. A classifier cannot "
            "give them, so they count as wrong; accuracy_seen leaves them out."
        )
    known = {normalise_question(e.answer) for e in stats["train"].examples if e.kind == "open"}
    texts = [normalise_question(e.answer) for e in stats["test"].examples if e.kind == "open"]
    repeated = sum(text in known for text in texts)
    if repeated > _REPEATED_SHARE * len(texts):
        warnings.append(
            f"{repeated:,} of {len(texts):,} open test answers occur word for word in train, so "
            "copying scores well on word overlap. Read BLEU and CIDEr beside their controls."
        )
    return warnings


def _imbalance_warnings(train: _SplitStats) -> list[str]:
    answers: dict[str, Counter[str]] = defaultdict(Counter)
    for example in train.examples:
        if example.kind == "closed":
            answers[normalise_question(example.question)][normalise_answer(example.answer)] += 1
    often = [counts for counts in answers.values() if counts.total() >= _OFTEN_ASKED]
    shares = [max(counts.values()) / counts.total() for counts in often]
    skewed = [share for share in shares if share >= _DOMINANT_SHARE]
    advice = "Read accuracy beside the constant control, and add examples of the rare answers."
    if skewed:
        return [
            f"Imbalance: for {len(skewed):,} of {counted(len(often), 'frequent question')}, one "
            f"answer makes up most of train (up to {max(skewed):.0%}). {advice}"
        ]
    pooled: Counter[str] = Counter()
    for counts in answers.values():
        pooled.update(counts)
    if pooled.total() >= _OFTEN_ASKED:
        share = max(pooled.values()) / pooled.total()
        if share >= _DOMINANT_SHARE:
            return [f"Imbalance: one answer is {share:.0%} of train's closed answers. {advice}"]
    return []


def _size_warnings(stats: dict[Split, _SplitStats]) -> list[str]:
    warnings = []
    for split, one in stats.items():
        if not one.examples:
            warnings.append(f"The {split} split is empty. To fill it, ingest with --resplit.")
        elif split in _HELD_OUT and len(one.examples) < _SMALL_SPLIT:
            warnings.append(
                f"The {split} split has only {counted(len(one.examples), 'example')}, so its "
                "scores are mostly chance. Add data."
            )
    return warnings


def _find_identifiers(cases: Iterable[Case]) -> list[Flagged]:
    """The studies whose text may identify a patient. The dataset keeps the text as it is."""
    studies: dict[str, list[str]] = defaultdict(list)
    for case in cases:
        texts = {text for e in case.examples for text in (e.question, e.answer, *e.alternatives)}
        texts.add(case.study.context or "")
        for kind in {kind for text in texts for kind in kinds_in(text)}:
            studies[kind].append(case.study.id)
    flagged = ((kind, studies[kind]) for kind in KINDS if kind in studies)
    return [Flagged(kind=kind, count=len(ids), studies=ids[:_LISTED]) for kind, ids in flagged]


def _identifier_warnings(flagged: Sequence[Flagged]) -> list[str]:
    if not flagged:
        return []
    found = ", ".join(
        f"a {one.kind} in {counted(one.count, 'study', 'studies')}" for one in flagged
    )
    return [
        f"The text may identify patients: it seems to hold {found}. Drafts and quoted cases "
        "leave out those that are recognised, but the dataset's and the index's files keep them. "
        "`repsnet inspect --json` lists the studies under `identifiers`."
    ]
