"""Patient identity: the one rule for splits, merging, hashing and removal."""

import re
import unicodedata

_FLOAT = re.compile(r"(?<=\d)\.0+$")
ANONYMOUS = ("ANON", "ANONYM", "ANONYMOUS", "ANONYMISED", "ANONYMIZED", "UNKNOWN", "NONE")
# CheXpert's "patient00001", BIDS's "sub-01" and MIMIC's "p10000032", as a folder or a name's start.
_IN_PATH = re.compile(
    r"(?:^|/)((?:patient|subject|participant|subj|sub|pat|pt)[-_ ]?(?:id[-_ ]?)?\d+|p\d{4,})"
    r"(?![a-z\d])",
    re.IGNORECASE,
)


def patient_key(patient_id: str) -> str:
    """The canonical id: the same for "P77" and "p77", or for "00123", "123" and "123.0".

    Systems differ in case, and a spreadsheet drops leading zeros. A key is its own key.
    """
    text = unicodedata.normalize("NFKC", patient_id).strip().casefold().upper()
    return (_FLOAT.sub("", text) if text[:-2].isdigit() else text).lstrip("0") or "0"


def same_patient(one: str | None, other: str | None) -> bool:
    """Whether nothing says that these are two patients."""
    return not one or not other or patient_key(one) == patient_key(other)


def is_anonymous(patient_id: str) -> bool:
    """Whether it is a word that anonymisers write in place of every id."""
    return patient_key(patient_id) in ANONYMOUS


def patient_in_path(path: str) -> str | None:
    found: list[str] = _IN_PATH.findall(path)
    return found[-1] if found else None
