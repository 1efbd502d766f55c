"""The options of `ingest`."""

import codecs
import re
from datetime import date
from typing import Self

from pydantic import BaseModel, ConfigDict, Field, ValidationInfo, field_validator, model_validator

from repsnet.data.conditions import VIEW, Condition
from repsnet.data.dates import DateOrder
from repsnet.errors import RepsNetError
from repsnet.text.sections import SECTIONS, section_name


class SplitRule(BaseModel):
    """How ingest splits studies. A dataset keeps its rule for the studies that are added later."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    resplit: bool = False
    validation_fraction: float = Field(default=0.1, ge=0, lt=1)  # of what is not test data
    test_fraction: float = Field(default=0.15, ge=0, lt=1)
    test_where: tuple[str, ...] = ()  # conditions such as "date>=2024-01-01"; all must hold
    validation_where: tuple[str, ...] = ()
    dates: DateOrder | None = None  # how to read 01/02/2024

    @property
    def by_condition(self) -> bool:
        return bool(self.test_where or self.validation_where)


class ReadRule(BaseModel):
    """Which rows and columns ingest takes. A dataset keeps its rule for later sources too."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    where: tuple[str, ...] = ()
    encoding: str | None = None  # of text tables that are not Unicode
    columns: dict[str, str] = {}  # role -> the table's name for it
    keep: tuple[str, ...] = ()  # columns kept as the study's metadata
    fields: tuple[str, ...] = ()  # columns that each become a closed question
    sections: tuple[str, ...] = ()  # report sections that each become an open question
    headings: bool = False  # the sections are under headings in one cell, not in columns
    heading_names: dict[str, str] = {}  # a heading of the user's -> the section that it opens
    max_images: int | None = Field(default=None, ge=1, le=256)  # of a study, slices included
    tags: tuple[str, ...] = ()  # DICOM tags kept as the study's metadata

    @field_validator("heading_names")
    @classmethod
    def _known_sections(cls, names: dict[str, str]) -> dict[str, str]:
        for heading, section in names.items():
            if section_name(section) not in SECTIONS:
                raise RepsNetError(
                    f"--heading {section}={heading}: before the = goes one of "
                    f"{', '.join(SECTIONS)}, as in --heading findings=Befund."
                )
        return {heading: section_name(section) for heading, section in names.items()}

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, name: str | None) -> str | None:
        try:
            return name and codecs.lookup(name).name.removesuffix("-sig")
        except LookupError:
            raise RepsNetError(
                f"--encoding {name}: no such encoding. Give one such as cp1251 or shift_jis."
            ) from None


class StudyQuery(BaseModel):
    """Which of a PACS's studies are wanted. Both days count."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    since: date | None = None
    until: date | None = None
    modalities: tuple[str, ...] = ()

    @property
    def is_narrowed(self) -> bool:
        return bool(self.since or self.until or self.modalities)

    @field_validator("since", "until", mode="before")
    @classmethod
    def _day(cls, value: object, info: ValidationInfo) -> date | None:
        try:
            return None if value is None else date.fromisoformat(str(value).partition(" ")[0])
        except ValueError:
            raise RepsNetError(f"--{info.field_name} {value}: write a day as 2024-01-31.") from None

    @field_validator("modalities")
    @classmethod
    def _codes(cls, given: tuple[str, ...]) -> tuple[str, ...]:
        codes = [code.strip().upper() for names in given for code in names.split(",")]
        for code in codes:
            if not re.fullmatch(r"[A-Z\d_]{2,16}", code):
                raise RepsNetError(f"--modality {code}: give DICOM's code, such as CR, DX or CT.")
        return tuple(dict.fromkeys(codes))

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        if self.since and self.until and self.since > self.until:
            raise RepsNetError(f"--since {self.since} is after --until {self.until}. Swap them.")
        return self


class IngestOptions(SplitRule, ReadRule, StudyQuery):
    format: str | None = None  # detected when left out
    skip_bad: bool = False
    left_out: str | None = None  # a CSV file to list every such row in, even if ingest fails
    append: bool = False
    own_flags: bool = False  # what is appended is not read by the dataset's rule
    replace: bool = False  # what is appended wins, even where it may be older or another study
    train_only: tuple[str, ...] = ()  # further sources, which only add to the train split
    reports: str | None = None  # of DICOM studies: a table, or files of HL7 messages
    id_key: str | None = None  # a file with the secret under which DICOM ids are hashed
    id_map: str | None = None  # where to write the way back from those hashes
    # These two are set from the dataset that is appended to.
    given: ReadRule | None = None  # the flags that were given, where others are the dataset's
    hashes_as_written: bool = False  # it hashed patients' ids and not their keys

    @property
    def cohort_columns(self) -> tuple[str, ...]:
        """The columns or tags whose values a reader puts in `SourceRow.facts`."""
        texts = (*self.where, *self.test_where, *self.validation_where)
        names = dict.fromkeys(Condition.parse(text).column for text in texts)
        return tuple(name for name in names if name.lower() != VIEW)

    @property
    def rule(self) -> SplitRule:
        return SplitRule(**{name: getattr(self, name) for name in SplitRule.model_fields})

    @property
    def read_rule(self) -> ReadRule:
        return ReadRule(**{name: getattr(self, name) for name in ReadRule.model_fields})

    def inheriting(self, rule: ReadRule) -> "IngestOptions":
        """These flags on top of a dataset's. A condition replaces those on the same column."""
        asked = {Condition.parse(text).column.casefold() for text in self.where}
        where = [one for one in rule.where if Condition.parse(one).column.casefold() not in asked]
        merged = rule.model_dump()
        merged.update(where=tuple(where), given=self.read_rule)
        for name, value in self.read_rule.model_dump(exclude_defaults=True).items():
            if isinstance(value, tuple):
                value = tuple(dict.fromkeys((*merged[name], *value)))
            merged[name] = merged[name] | value if isinstance(value, dict) else value
        return self.model_copy(update=merged)

    def following(self, rule: SplitRule) -> "IngestOptions":
        """These options under the rule of the dataset that they add to."""
        given = self.rule.model_dump(exclude_defaults=True)
        for name, value in given.items():
            if name != "dates" and value != getattr(rule, name):
                flag = "--" + name.replace("_", "-")
                raise RepsNetError(
                    f"{flag} differs from what the dataset was made with, and added studies are "
                    f"split as the first were. Leave {flag} out, or ingest everything again."
                )
        return self.model_copy(update=dict(rule) | given)
