"""Term extraction: the phrases of a team's reports that are likeliest to be findings.

A term is a phrase that some reports use by itself. It inherits the evidence of the longer
phrases that it heads, so "ulcerated mass" speaks for "mass".
"""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean

from repsnet.findings.suggest.cues import Language, Words, spell
from repsnet.findings.suggest.phrases import (
    LONGEST_PART,
    TELEGRAPHIC,
    Phrase,
    maximal_phrases,
    parts,
    phrases,
)
from repsnet.text.words import is_unspaced

_LONGEST = 4  # words of a term
_CHARACTERS = 3  # to a word, in a script without spaces
_BRANCHING_SAMPLE = 500  # patients; without cues, every part of every phrase is counted
_BOUND = 0.75  # a term is part of a longer one that holds this share of its uses
_ALONE = 0.1  # of its uses
_SURE, _DOUBTFUL = 0.8, 0.3  # mean evidence
_ROUTINE = 0.6  # what more of the patients have, and none is denied, is routine wording
_TEMPLATE = 0.03  # a report that this share of the patients has is a normal template
_OVERLAP = 0.5  # the discount for a term that holds, or is part of, one that ranks higher

Patient = Sequence[str]  # the sentences of their reports


@dataclass
class CandidateTerm:
    """A candidate finding. Its counts are of patients."""

    forms: defaultdict[Words, list[float]] = field(default_factory=lambda: defaultdict(list))
    short_forms: list[Words] = field(default_factory=list)  # "effusion", for "pleural effusion"
    contexts: set[str] = field(default_factory=set)
    alone: list[float] = field(default_factory=list)  # the evidence where it is a whole phrase
    uses: int = 0  # in any position of a phrase
    stated: int = 0
    denied: int = 0
    evidence: float = 0
    deviates: bool = False  # a structure and its deviation, in a script without spaces
    kinds: list["CandidateTerm"] = field(default_factory=list)  # "sessile polyp", for "polyp"

    @property
    def spellings(self) -> list[str]:
        """Its name first: the usual form, or its singular."""
        usual = spell(max(self.forms, key=lambda form: sum(self.forms[form])))
        # One stem can join words that are used differently, such as "enhancement" and "enhanced".
        likely = [spell(form) for form, one in self.forms.items() if fmean(one) >= _DOUBTFUL]
        singular = [
            form
            for form in likely
            if 0 < len(usual) - len(form) <= 2 and usual.startswith(form[:-1])
        ]
        return list(dict.fromkeys([*singular, usual, *likely, *map(spell, self.short_forms)]))


def find_terms(
    patients: Sequence[Patient], language: Language, *, min_patients: int, limit: int
) -> list[CandidateTerm]:
    """The likeliest findings that `least` patients share, best first."""
    if language.name is None:
        patients = patients[:: math.ceil(len(patients) / _BRANCHING_SAMPLE)]
    distinct = dict.fromkeys(sentence for patient in patients for sentence in patient)
    parsed = {sentence: list(phrases(sentence, language)) for sentence in distinct}
    if language.name is None:
        parsed = maximal_phrases(parsed)
    found = [{p: sentence for sentence in one for p in parsed[sentence]} for one in patients]
    terms = _count(found, language, _candidates(found, language, min_patients))
    template = {
        part
        for sentence in _template(patients, min_patients)
        for phrase in parsed[sentence]
        if not phrase.denied
        for part in parts(language.key(phrase.words))
    }

    def is_routine(key: Words, term: CandidateTerm) -> bool:
        return key in template or (term.stated > _ROUTINE * len(patients) and not term.denied)

    terms = {
        key: term
        for key, term in _without_fragments(terms, language).items()
        if term.stated + term.denied >= min_patients
        and term.evidence >= (_SURE if is_routine(key, term) else _DOUBTFUL) * term.uses
    }
    return _ranked(terms, language, limit)


def _template(patients: Sequence[Patient], min_patients: int) -> Patient:
    """The commonest report, if it is common enough to be the team's normal one."""
    for report, count in Counter(map(tuple, patients)).most_common(1):
        if count >= max(min_patients, _TEMPLATE * len(patients)):
            return report
    return ()


def _candidates(
    found: Iterable[Collection[Phrase]], language: Language, min_patients: int
) -> set[Words]:
    technique, vague = language.keys("technique"), language.keys("vague")
    deviations = language.keys("deviates")
    counts: Counter[Words] = Counter()
    neighbours: defaultdict[Words, set[Words]] = defaultdict(set)
    for one in found:
        likely = {language.key(phrase.words) for phrase in one if phrase.evidence >= TELEGRAPHIC}
        counts.update(likely)
        for key in likely:
            # Without spaces, a structure's name runs into its place: cut where places vary.
            if is_unspaced(key[0]) and not deviations.isdisjoint(_heads(key, language)):
                for i in range(1, len(key) - 3):
                    neighbours[key[i:]].add(key[i - 1 : i])
    whole = {key for key, count in counts.items() if count >= min_patients}
    shared = {key for key, before in neighbours.items() if len(before) > 1}
    return {
        key
        for key in whole | shared
        if (language.name is None or _length(key) <= _LONGEST)
        and len("".join(key)) > 1
        and key not in vague | deviations
        and not all((word,) in vague for word in key)
        and technique.isdisjoint(_heads(key, language))
    }


def _count(
    found: Iterable[Mapping[Phrase, str]], language: Language, candidates: set[Words]
) -> dict[Words, CandidateTerm]:
    terms: defaultdict[Words, CandidateTerm] = defaultdict(CandidateTerm)
    for one in found:
        used: dict[Words, None] = {}
        headed: defaultdict[Words, list[Phrase]] = defaultdict(list)
        for phrase in one:
            whole = language.key(phrase.words)
            used |= dict.fromkeys(part for part in parts(whole) if part in candidates)
            for key in _heads(whole, language):
                if key in candidates:
                    headed[key].append(phrase)
        for key in used:
            terms[key].uses += 1
        for key, held in headed.items():
            term, size = terms[key], len(key)
            term.evidence += max(phrase.evidence for phrase in held)
            term.stated += any(not phrase.denied for phrase in held)
            term.denied += any(phrase.denied for phrase in held)
            term.alone += [phrase.evidence for phrase in held if len(phrase.words) == size]
            term.contexts.update(one[phrase] for phrase in held)
            first = language.head == "first"
            for phrase in held:
                form = phrase.words[:size] if first else phrase.words[-size:]
                term.forms[form].append(phrase.evidence)
    deviations = language.keys("deviates")
    for key, term in terms.items():
        term.deviates = is_unspaced(key[0]) and not deviations.isdisjoint(_heads(key, language))
    # Without spaces, a cut can fall inside a word. A real term is often used by itself.
    return {
        key: term
        for key, term in terms.items()
        if term.deviates or not is_unspaced(key[0]) or len(term.alone) >= _ALONE * term.uses
    }


def _without_fragments(
    terms: Mapping[Words, CandidateTerm], language: Language
) -> dict[Words, CandidateTerm]:
    """Leave out terms that seldom occur outside one longer term. Some are short for it."""
    kept = dict(terms)
    for key, term in sorted(terms.items(), key=lambda item: -len(item[0])):
        for part in parts(key):
            if part != key and part in kept and term.uses >= _BOUND * kept[part].uses:
                short = kept.pop(part)
                is_sure = short.alone and fmean(short.alone) >= _SURE
                if is_sure and part in _heads(key, language) and not is_unspaced(key[0]):
                    term.short_forms += short.forms
    return kept


def _ranked(
    terms: Mapping[Words, CandidateTerm], language: Language, limit: int
) -> list[CandidateTerm]:
    scores = {key: _score(term) for key, term in terms.items()}
    chosen: list[CandidateTerm] = []
    while len(chosen) < limit and any(scores.values()):
        best = max(scores, key=scores.__getitem__)
        del scores[best]
        chosen.append(terms[best])
        for key in scores:
            # As a finding of its own, the longer name would hide the shorter from the labeller.
            if scores[key] and best in _heads(key, language):
                terms[best].kinds.append(terms[key])
                scores[key] = 0
            elif _holds(key, best) or _holds(best, key):
                scores[key] *= _OVERLAP
    return chosen


def _score(term: CandidateTerm) -> float:
    """How often it is stated as a finding, times how seldom it is anything else."""
    # A sentence that is copied from report to report says less than as many different ones.
    spread = min(1, math.sqrt(2 * len(term.contexts) / term.uses))
    return (term.stated * spread + math.sqrt(term.denied)) * (term.evidence / term.uses) ** 3


def _length(phrase: Words) -> float:
    return sum(1 / _CHARACTERS if is_unspaced(word) else 1 for word in phrase)


def _heads(phrase: Words, language: Language) -> list[Words]:
    sizes = range(1, min(len(phrase), LONGEST_PART) + 1)
    return [phrase[:size] if language.head == "first" else phrase[-size:] for size in sizes]


def _holds(phrase: Words, part: Words) -> bool:
    return any(phrase[i : i + len(part)] == part for i in range(len(phrase)))
