"""A findings vocabulary: which findings exist, and how text names, denies and hedges them."""

import os
import unicodedata
from collections.abc import Collection, Iterator
from functools import cache
from importlib import resources
from itertools import chain
from pathlib import PurePath
from typing import Annotated, Any, Literal, Self

import yaml
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    StringConstraints,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)

from repsnet.errors import RepsNetError
from repsnet.findings.phrases import (
    SLOT,
    Matcher,
    check_expression,
    expand_terms,
    expression,
    fold,
    is_pattern,
    plain,
    union,
)
from repsnet.settings.yaml_file import read_yaml
from repsnet.storage.files import Uri, exists, read_bytes
from repsnet.text.answers import normalise_question

VERSION = 1

Change = Literal["new", "worse", "better", "unchanged", "resolved"]  # since the earlier study

_USERS_FILE = "a user's file"
_SHIPPED = resources.files("repsnet.findings") / "vocabularies"

Text = Annotated[
    str,
    StringConstraints(strip_whitespace=True, min_length=1),
    AfterValidator(lambda text: unicodedata.normalize("NFC", text)),  # one "ö", however it is typed
]
# Plain phrases and /patterns/. A single one needs no list.
Phrases = Annotated[list[Text], BeforeValidator(lambda one: [one] if isinstance(one, str) else one)]
_Problem = tuple[str, str]  # the field, and the cause with its remedy


class _YamlModel(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    @model_validator(mode="before")
    @classmethod
    def _from_yaml(cls, data: Any) -> Any:
        data = cls._expanded(data)
        if isinstance(data, dict):  # a key with nothing after it is left out
            return {key: value for key, value in data.items() if value is not None}
        return data

    @classmethod
    def _expanded(cls, data: Any) -> Any:
        """The long form of whatever short form the part allows."""
        return data


class Code(_YamlModel):
    system: Text  # a DICOM coding scheme designator, such as SCT
    value: Text
    meaning: Text


class Outline(_YamlModel):
    """A finding that is stated by describing something: "the heart is mildly enlarged"."""

    subjects: Phrases
    abnormal: Phrases
    borderline: Phrases = []
    normal: Phrases = []
    fillers: Phrases = []  # what may stand between a description and the subject after it
    other_subjects: Phrases = []  # these take a description for themselves


class Finding(_YamlModel):
    name: Text
    question: Text = ""  # the name and a question mark, if left out
    synonyms: Phrases = []  # the name is always one
    lookalikes: Phrases = []  # a synonym that overlaps one of these is about something else
    conflicts: Phrases = []  # do not deny it, yet cannot stand in a draft that states it
    outline: Outline | None = None
    attributes: Phrases | None = None  # those that apply; all, if left out
    groups: Phrases = []
    code: Code | None = None
    phrase: Text | None = None  # "{size} {side} pleural effusion"
    plural: Text | None = None  # the phrase for a combined value, such as bilateral
    statement: Text | None = None  # in place of the vocabulary's, for `phrase`
    denial: Text | None = None
    resolution: Text | None = None  # that it has gone since the earlier study

    @classmethod
    def _expanded(cls, data: Any) -> Any:
        data = {"name": data} if isinstance(data, str) else data
        if isinstance(data, dict) and not data.get("question"):
            return data | {"question": f"{str(data.get('name')).strip()}?"}
        return data


class Cues(_YamlModel):
    """Words that deny or hedge the findings in their clause. A bare list means `before`."""

    before: Phrases = []  # stand before the finding
    after: Phrases = []
    lookalikes: Phrases = []  # a cue that overlaps one of these is none
    before_stops: Phrases = []  # a `before` cue does not reach past these
    after_stops: Phrases = []

    @classmethod
    def _expanded(cls, data: Any) -> Any:
        return {"before": data} if isinstance(data, str | list) else data


class NormalStatement(_YamlModel):
    phrases: Phrases = []  # "the lungs are clear"
    denied: Phrases = []  # count where they are denied: "acute abnormality"
    rules_out: Phrases


class Rewrite(_YamlModel):
    phrases: Phrases
    to: str = ""


class Wording(_YamlModel):
    """Sentences around {finding}. Those left out are made from the cues."""

    statement: Text | None = None
    hedged: Text | None = None
    denial: Text | None = None
    changes: dict[Change, Text] = {}  # no whole sentences, since a hedge may go around them


class Fit(_YamlModel):
    """How `auto` knows the reports that a shipped vocabulary is for."""

    language: Phrases
    anatomy: Phrases
    other_anatomy: Phrases = []


class FindingsVocabulary(_YamlModel):
    version: int = VERSION
    name: Text
    terms: dict[Text, Phrases] = {}  # what {name} stands for in a pattern
    findings: Annotated[list[Finding], Field(min_length=1)]
    attributes: dict[Text, dict[Text, Phrases]] = {}  # attribute -> value -> its words
    combinations: dict[Text, dict[Text, Phrases]] = {}  # side -> bilateral -> [left, right]
    separators: Phrases = []  # an attribute does not reach past these
    locations: Phrases = []
    measurements: Phrases = []
    denials: Cues = Cues()
    hedges: Cues = Cues()
    hypotheticals: Phrases = []  # a finding after these is only asked about, or recalled
    question_words: Phrases = []  # with only these around it, a question asks about a finding
    terminators: Phrases = []  # start a new clause
    normal_statements: list[NormalStatement] = []
    normal_exceptions: Phrases = []  # with one of these, a normal statement rules out nothing
    comparisons: Phrases = []
    changes: dict[Change, Phrases] = {}  # these compare too, where they describe a finding
    rewrites: list[Rewrite] = []
    unsupported: Phrases = []
    placeholders: Phrases = []
    wording: Wording = Wording()
    fit: Fit | None = None

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(finding.name for finding in self.findings)

    @property
    def core(self) -> tuple[str, ...]:
        """The findings that findings F1 counts: the group "core", or else all."""
        return self.group("core") or self.names

    def group(self, name: str) -> tuple[str, ...]:
        return tuple(finding.name for finding in self.findings if name in finding.groups)

    def finding(self, name: str) -> Finding:
        for finding in self.findings:
            if finding.name == name:
                return finding
        raise RepsNetError(
            f'The vocabulary "{self.name}" has no finding "{name}". '
            f"Use one of: {', '.join(self.names)}."
        )

    def finding_of(self, question: str) -> str | None:
        asked = normalise_question(question)
        same = (one.name for one in self.findings if normalise_question(one.question) == asked)
        return next(same, None)

    def attributes_of(self, finding: str) -> tuple[str, ...]:
        """The attributes that apply to a finding."""
        listed = self.finding(finding).attributes
        return tuple(self.attributes if listed is None else listed)

    @field_validator("version")
    @classmethod
    def _known_version(cls, version: int) -> int:
        if version != VERSION:
            raise ValueError(f"this RepsNet reads version {VERSION}. Upgrade it, or write that")
        return version

    @model_validator(mode="after")
    def _consistent(self, info: ValidationInfo) -> Self:
        # Patterns are slow to compile, and a stored model's were checked when it was made.
        patterns = _wrong_patterns(self) if info.context == _USERS_FILE else ()
        for where, fault in chain(_wrong_names(self), patterns, _undenied(self)):
            raise ValueError(f"{where}: {fault}")
        return self


def shipped_names() -> list[str]:
    return sorted(item.name[:-5] for item in _SHIPPED.iterdir() if item.name.endswith(".yaml"))


def load_vocabulary(name_or_uri: Uri) -> FindingsVocabulary:
    """A shipped vocabulary, or a YAML file, which gives it its name unless it has a `name`."""
    source = os.fspath(name_or_uri)
    if source in shipped_names():
        return _shipped(source)
    if not source or not exists(source):
        raise RepsNetError(
            f'vocabulary: "{source}" is neither a file nor a shipped vocabulary. Check the path, '
            f"or use one of: {', '.join(shipped_names())}."
        )
    return _parse(read_bytes(source), source, _USERS_FILE)


def dump_vocabulary(vocabulary: FindingsVocabulary) -> str:
    """YAML that `load_vocabulary` reads back as the same value."""
    tree = {"version": vocabulary.version} | vocabulary.model_dump(exclude_defaults=True)
    return yaml.safe_dump(tree, allow_unicode=True, sort_keys=False, width=1000)


@cache
def _shipped(name: str) -> FindingsVocabulary:
    return _parse((_SHIPPED / f"{name}.yaml").read_bytes(), name)


def _parse(data: bytes, source: str, context: str | None = None) -> FindingsVocabulary:
    tree = read_yaml(data, source, typed=False)  # untyped, or the cue "no" would be False
    tree["name"] = tree.get("name") or PurePath(source).stem
    try:
        return FindingsVocabulary.model_validate(tree, context=context)
    except ValidationError as error:
        # A newer file has unknown keys, and a misspelt key leaves the right one missing.
        fault = min(
            error.errors(),
            key=lambda one: (one["loc"] != ("version",), one["type"] != "extra_forbidden"),
        )
        where = [f"entry {at + 1}" if isinstance(at, int) else at for at in fault["loc"]]
        cause = _CAUSES.get(fault["type"], f"{fault['msg'].lower()}. Correct it")
        if fault["type"] == "value_error":
            cause = str(fault["ctx"]["error"])
        location = ", ".join([source, *where])
        raise RepsNetError(f"{location}{':' if where else ','} {cause}.") from None


_CAUSES = {
    "extra_forbidden": "no such key. Check its spelling against docs/findings.md",
    "missing": "this key is required. Add it",
    "string_type": "this is not text. Put it in 'single quotes'",
    "list_type": 'this is not a list. Start each entry with "- "',
    "model_type": 'this needs "key: value" lines. docs/findings.md has the keys',
}


def _wrong_names(vocabulary: "FindingsVocabulary") -> Iterator[_Problem]:
    def unknown(where: str, names: list[str], known: Collection[str]) -> Iterator[_Problem]:
        for name in names:
            if name not in known:
                remedy = f"Use one of: {', '.join(known)}" if known else "Define it, or remove it"
                yield where, f'"{name}" is not defined. {remedy}'

    seen: set[tuple[str, str]] = set()
    for finding in vocabulary.findings:
        where = f'finding "{finding.name}"'
        keys = {("name", fold(finding.name)), ("question", normalise_question(finding.question))}
        for key, _ in sorted(keys & seen):
            yield where, f"another finding has the same {key}. Merge them, or change one"
        seen |= keys
        if is_pattern(finding.name):
            yield where, 'a name cannot be a pattern. Put it under "synonyms"'
        yield from unknown(f"{where}, attributes", finding.attributes or [], vocabulary.attributes)
        slots = SLOT.findall(f"{finding.phrase} {finding.plural}")
        yield from unknown(f"{where}, phrase", slots, vocabulary.attributes)
        slots = SLOT.findall(f"{finding.statement} {finding.denial} {finding.resolution}")
        yield from unknown(f"{where}, statement, denial or resolution", slots, ["finding"])
    yield from unknown("wording", SLOT.findall(" ".join(_frames(vocabulary.wording))), ["finding"])
    for number, normal in enumerate(vocabulary.normal_statements, 1):
        where = f"normal_statements, entry {number}, rules_out"
        yield from unknown(where, normal.rules_out, vocabulary.names)
    yield from unknown("combinations", list(vocabulary.combinations), vocabulary.attributes)
    for attribute, combined in vocabulary.combinations.items():
        values = [value for whole, parts in combined.items() for value in (whole, *parts)]
        yield from unknown("combinations", values, vocabulary.attributes.get(attribute, {}))


def _frames(wording: Wording) -> Iterator[str]:
    yield from filter(None, [wording.statement, wording.hedged, wording.denial])
    yield from wording.changes.values()


def _undenied(vocabulary: "FindingsVocabulary") -> Iterator[_Problem]:
    """A finding that has resolved is absent, and only a denial says how far that reaches."""
    if resolved := plain(vocabulary.changes.get("resolved", [])):
        cues = [*vocabulary.denials.before, *vocabulary.denials.after]
        denials = Matcher(cues, expand_terms(vocabulary.terms), "denials")
        for phrase in resolved:
            if not denials.spans(fold(phrase)):
                remedy = 'Add it to "denials" too, under "before" or "after"'
                yield "changes, resolved", f'"{phrase}" does not deny a finding. {remedy}'


def _wrong_patterns(vocabulary: "FindingsVocabulary") -> Iterator[_Problem]:
    terms: dict[str, str] = {}
    for path, phrases in _phrase_lists(vocabulary.model_dump(), ()):
        for number, phrase in enumerate(phrases, 1):
            try:
                if is_pattern(phrase):
                    check_expression(expression(phrase, terms), may_be_empty=path[0] == "terms")
            except ValueError as error:
                yield f"{', '.join(path)}, entry {number}", str(error)
                return
        if path[0] == "terms":
            terms[path[1]] = union(phrases, terms)


def _phrase_lists(tree: Any, path: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], list[str]]]:
    if isinstance(tree, dict):
        for key, branch in tree.items():
            yield from _phrase_lists(branch, (*path, key))
    elif isinstance(tree, list) and all(isinstance(item, str) for item in tree):
        yield path, tree
    elif isinstance(tree, list):
        for number, item in enumerate(tree, 1):
            entry = (f'finding "{item["name"]}"',) if "name" in item else (*path, f"entry {number}")
            yield from _phrase_lists(item, entry)
