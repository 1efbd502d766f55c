"""Patterns for text that may identify a patient: names, dates, record numbers and addresses.

They find what a title, a label or a shape gives away. A bare name has none of these, so
`findings.names` judges those by how a team's reports use the word.
"""

import re
from collections.abc import Iterator

from repsnet.text.words import STOP_WORDS, UNSPACED

# `\b` sees no boundary between a Chinese character and a Latin one.
_START, _END = rf"(?<![^\W{UNSPACED}])", rf"(?![^\W{UNSPACED}])"
_UPPER = "".join(c for c in map(chr, range(0x530)) if c.isupper())
_REST = rf"(?:[^\W\d_{UNSPACED}]|['\u2019-]){{1,30}}"
# Publishers leave XXXX or ___ where they have removed a name.
_NO_NAME = "|".join(sorted(STOP_WORDS - {"d", "o", "don", "ma", "will", "won"}))
_ANY_WORD = rf"(?!(?i:xx|(?:{_NO_NAME})\b))[^\W\d_{UNSPACED}]{_REST}"
_WORD = rf"(?=[{_UPPER}]){_ANY_WORD}"
_TITLE_WORD = rf"(?![{_UPPER}]{{2}}){_WORD}"
_PARTICLE = r"(?:(?:von|van|de|der|den|del|la|le|di|da|al|el|bin) ){0,2}"
_PERSON = rf"(?:[A-Z]\.? ){{0,2}}{_PARTICLE}{_WORD}"


def _full_name(word: str) -> str:
    return rf"(?:{word},?|[A-Z]\.) (?:[A-Z]\.? )?{_PARTICLE}{word}"


_TITLES = (
    "Dr|Drs|Mr|Mrs|Ms|Mx|Miss|Prof|Herrn?|Frau|Hr|Fr(?=\\.)|Mme|Mlle|Monsieur|Madame|Sra?|Srta|Dra|"
    "Señora?|Senhora?|Signora?|Dott|Dhr|Mevr|DR|MRS(?=\\.)|MISS|PROF|HERRN?|FRAU|MME|SRA"
)
_NAME_LABELS = (
    "(?:sur|vor|nach|familien|patienten)?name|(?:pré)?nom|nombre|apellidos?|(?:cog)?nome|naam|фио"
)
_ROLES = (
    "patient(?:in|e)?|paciente|paziente|pat\\.|pt\\.?|radiologist|physician|attending|resident|"
    "surgeon|sonographer|technologist|endoscopist|arzt|ärztin|befunder|untersucher|médecin"
)
_ACTS = (
    "(?:signed|dictated|reported|read|reviewed|referred|verified|approved|transcribed) by|"
    "discussed with|(?:befundet|freigegeben|diktiert) (?:von|durch)|signé par|firmado por"
)
_NAMES = (
    rf"(?:{_TITLES})(?:\. ?| )(?:med\. )?(?i:von |van )?{_PERSON}",  # MR, MS and MRS are medicine
    rf"(?:(?:dr|mme|sra|herrn?|frau)\.?|(?:mrs?|ms|prof)\.) {_ANY_WORD}",
    rf"(?i:{_NAME_LABELS}) ?[:=] ?(?:{_full_name(_WORD)}|{_PERSON}|{_ANY_WORD})",
    rf"(?i:{_ROLES}|{_ACTS}) ?: ?(?:{_full_name(_ANY_WORD)}|{_PERSON})",
    rf"(?i:{_ROLES}) {_full_name(_TITLE_WORD)}",  # not "PATIENT APPEARS ROTATED"
    rf"(?i:{_ACTS}) {_full_name(_WORD)}",
    rf"(?i:signed|dictated|transcribed) by {_ANY_WORD}",
)
_UNSPACED_NAMES = (
    rf"(?:姓名|氏名|患者名)[:\uff1a ]*[{UNSPACED}]{{2,3}}",
    rf"(?:患者|病人|医[师生]|醫[師生]|审核者?|报告人|检查者)[:\uff1a] ?[{UNSPACED}]{{2,3}}",
    rf"[{UNSPACED}]{{1,3}}(?:先生|女士|小姐)",
)
_DEGREE = r"(?:M\.D\.|D\.O\.|Ph\.?D|(?:MD|RN|FRCR|MBBS)\b)"
_SIGNATURES = (
    rf"{_full_name(_WORD)}(?:, ?| ){_DEGREE}",
    rf"{_ANY_WORD}\^{_ANY_WORD}",  # as DICOM writes a name
)

_MONTHS = (
    "jan(?:uary?|vier|uari)?|feb(?:ruary?|rero|braio|ruari)?|mar(?:ch|s|zo|ço)?|apr(?:ile?)?|"
    "jun[eio]?|jul[yi]?|aug(?:ust)?|sep(?:t|tember|tembre|tiembre)?|o[ck]t(?:ober|obre|ubre)?|"
    "nov(?:ember|embre|iembre)?|de[cz](?:ember)?|d[éi]c(?:embre|iembre)|märz|maerz|maart|ma[iy]o|"
    "mai|mei|enero|gennaio|février|avril|abril|maggio|juin|junio|giugno|juillet|julio|luglio|août|"
    "agosto|settembre|ottobre"
)
_DAY, _YEAR = r"(?:[0-2]?\d|3[01])", r"(?:19|20)\d\d"
_ORDINAL = rf"{_DAY}(?i:st|nd|rd|th|er)?"
_MAY = r"(?i:may)(?=[-, ]+\d)|May|(?i:may)(?! \w)"  # not "nodule 2 may be calcified"
_MONTH = rf"(?:(?i:{_MONTHS})|{_MAY})(?![^\W\d])"
_DATES = (
    rf"{_YEAR}([-/.])[01]?\d\1{_DAY}(?!\d)",
    rf"{_DAY}([-/.]){_DAY}\2(?:19|20)?\d\d{_END}",
    rf"{_ORDINAL}(?i: of | de |[-. ] ?)?{_MONTH}(?:(?i:[-,. ]| de ){{0,2}}{_YEAR})?",
    rf"(?!may |MAY ){_MONTH}\.?,? {_ORDINAL}\b(?:,? {_YEAR})?",
    rf"{_MONTH}\.?,? (?:{_ORDINAL},? )?{_YEAR}\b",
    rf"[01]?\d/{_YEAR}{_END}",
)
_NUMERAL = r"[\d\u3007零一二三四五六七八九十]"
_UNSPACED_DATES = (
    rf"{_NUMERAL}{{2,4}} ?[年년] ?{_NUMERAL}{{1,2}} ?[月월](?: ?{_NUMERAL}{{1,3}} ?[日号일])?",
    rf"{_NUMERAL}{{1,2}} ?[月월] ?{_NUMERAL}{{1,3}} ?[日号일]",
)

_NUMBER_LABELS = (
    "mrn|accession|acc|record|id|pid|nhs|ssn|chart|tel|telefon|(?:tele)?phone|pager|fax|"
    "(?:fall|patienten|auftrags)-?(?:nr|nummer|id)|nr|n[°º]|no(?=\\.)|dossier|nhc"
)
_CODE = r"[A-Za-z-]{0,4}\d(?:[-/ ]?\d){3,}"
_NUMBERS = (
    r"(?<![\d.,])\d{6,}|(?<=\D[.,])\d{6,}",
    r"(?<!\d)\(?\d{3}(?:\) ?|[-. ])\d{2,3}[-. ]\d{4}(?!\d)",  # telephone, social security, NHS
    r"(?<![\w+])\+\d{1,3}(?:[-. ()]{0,2}\d){7,12}|(?<![\d.,])0\d{1,4}(?:[ /-]\d{2,5}){2,4}(?!\d)",
    rf"{_START}(?i:(?:{_NUMBER_LABELS})(?:[ .:#]|no|number){{0,8}}){_CODE}",
    rf"{_START}[A-Za-z]{{1,4}}-?(?:\d{{5,}}|\d{{2,4}}[-/A-Z]{{1,3}}\d{{4,}})",  # accession numbers
    rf"(?:[号號]码?|电话|電話)[:\uff1a ]*{_CODE}",
)
_EMAIL = r"(?<![\w.+-])[\w.+-]{1,64}@[\w-]{1,64}(?:\.[\w-]{1,64}){1,8}"

# Each pattern is tried only on text that holds its cue, which is far quicker to look for.
_PATTERNS = [
    (kind, re.compile(cue), re.compile(pattern))
    for kind, cue, pattern in (
        ("name", "", rf"{_START}(?=\w)(?:{'|'.join(_NAMES)})"),
        ("name", rf"\^|{_DEGREE}", rf"{_START}(?:{'|'.join(_SIGNATURES)})"),
        ("name", f"[{UNSPACED}]", "|".join(_UNSPACED_NAMES)),
        ("date", r"\d", rf"{_START}(?<![/-])(?<!\d\.)(?:{'|'.join(_DATES)})"),
        ("date", "[月월]", "|".join(_UNSPACED_DATES)),
        ("record number", r"\d\d", "|".join(_NUMBERS)),
        ("mail address", "@", _EMAIL),
    )
]
KINDS = tuple(dict.fromkeys(kind for kind, _, _ in _PATTERNS))


def identifiers_in(text: str) -> Iterator[tuple[str, int, int]]:
    """The kind, start and end of each likely identifier in text whose spaces are single."""
    for kind, cue, pattern in _PATTERNS:
        if cue.search(text):
            yield from ((kind, *match.span()) for match in pattern.finditer(text))


def kinds_in(text: str) -> list[str]:
    """The kinds of identifier that the text seems to hold."""
    return list(dict.fromkeys(kind for kind, _, _ in identifiers_in(" ".join(text.split()))))
