"""Which modalities a dataset's studies are of, as far as they say."""

import re
from collections.abc import Iterable

from repsnet.data.schema import Case
from repsnet.imaging.modality import named_modalities

# Not "Which scan should follow?", whose answers are modalities too.
_ASKS_MODALITY = re.compile(
    r"\bmodalit|\b(kind|type) of (imag|scan|study|exam)|\b(image|imaging|scan|study|exam) type\b",
    re.IGNORECASE,
)
_ENOUGH = 0.5  # the share of studies that must tell theirs, to speak for the others


def study_modalities(case: Case) -> set[str]:
    """A study's modalities, by its images' tags or cells, or else its metadata and answers."""
    study = case.study
    own = {code for image in study.key_images for code in image.modalities}
    if all(image.modalities for image in study.key_images):
        return own
    texts = [text for name, text in study.metadata.items() if name.lower() == "modality"]
    closed = (example for example in case.examples if example.kind == "closed")
    texts += [example.answer for example in closed if _ASKS_MODALITY.search(example.question)]
    return own.union(*map(named_modalities, texts))


def known_modalities(cases: Iterable[Case]) -> list[str]:
    """The modalities of these studies. Empty if most do not state theirs."""
    codes, studies, stated = set[str](), 0, 0
    for own in map(study_modalities, cases):
        codes |= own
        studies, stated = studies + 1, stated + bool(own)
    return sorted(codes) if stated >= _ENOUGH * studies else []
