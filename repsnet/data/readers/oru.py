"""Reports in files of HL7 v2 ORU messages, as a RIS or an interface engine saves them."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from functools import cache, partial
from itertools import groupby

import hl7

from repsnet.data.options import IngestOptions
from repsnet.data.readers.files import read_unzipped
from repsnet.data.readers.reports import UNDATED, Part, Report, Status, has_addendum, section_of
from repsnet.data.readers.source import Source
from repsnet.data.rows import BadRowError, IngestLog, counted
from repsnet.errors import RepsNetError
from repsnet.text.decoding import WESTERN, decode

# A header, at the start of a line or of an MLLP frame, or run into the end of the last one.
_MESSAGE = re.compile(rb"(?=MSH\|\^~\\&)|(?<![^\r\n\x0b])(?=MSH[!-/:-@\[-`{-~]{5})")
_END = re.compile(r"\x1c|[\r\n](?:BTS|FTS|BHS|FHS)\W")
_FIELD = re.compile(r"([A-Z][A-Z\d]{2})-(\d+)")
# IHE puts the accession number in OBR-18, and many a RIS uses its order number as one.
_KEY_FIELDS = ("ZDS-1", "IPC-3", "IPC-1", "OBR-18", "OBR-3", "ORC-3", "OBR-2")
_STUDY_UID = "113014"
_SUFFIXES = {"IMP": "impression", "ADT": "addendum", "REC": "recommendation", "TCM": "technique"}
_STATUSES: dict[str, Status] = {
    "F": "final",
    **dict.fromkeys("CM", "corrected"),
    **dict.fromkeys("XDW", "withdrawn"),
    **dict.fromkeys("PRISON", "preliminary"),
}
_CHARACTER_SETS = {  # HL7's table 0211
    **{f"8859/{part}": f"iso8859_{part}" for part in (*range(2, 10), 15)},
    "8859/1": WESTERN,  # what is sent under that name
    "ISO IR87": "iso2022_jp",
    "GB 18030-2000": "gb18030",
    "KS X 1001": "euc_kr",
    "BIG-5": "big5",
}
_BREAKS = (".br", ".sp", ".ce")

_Group = dict[str, list[hl7.Segment]]  # an order's segments, by name


def read_oru(
    source: Source, options: IngestOptions, log: IngestLog, place: Callable[[str, str], str]
) -> list[Report]:
    """Every order's result. `place` names a part of a file, whose own name may be a patient's."""
    fields = _key_fields(options)
    reports: list[Report] = []
    others = 0
    for name in source.names:
        data = read_unzipped(source.file(name), name)
        if b"\0" in data[:64] and (wide := decode(data)):  # UTF-16, as Windows saves it
            data = wide.text.encode()
        is_western = cache(partial(_may_be_western, data))
        messages = _MESSAGE.split(data)[1:]
        if not messages:
            log.fault(place(name, ""), BadRowError("the file holds no HL7 message"))
        for number, content in enumerate(messages, start=1):
            part = f", message {number}"
            try:
                message = _Message(content, options.encoding, is_western, log)
                if message.kind != "ORU":
                    others += 1
                    continue
                orders = message.orders()
            except BadRowError as error:
                log.fault(place(name, part), error)
                continue
            for index, order in enumerate(orders, start=1):
                where = place(name, f"{part}, order {index}" if orders[1:] else part)
                try:
                    reports.append(message.report(where, order, fields))
                except BadRowError as error:
                    log.fault(where, error)
    if others:
        log.note(f"{counted(others, 'HL7 message')} passed over: not ORU.")
    return reports


def _key_fields(options: IngestOptions) -> Sequence[str]:
    named = options.columns.get("study_id", "").upper()
    if _FIELD.fullmatch(named):
        return [named]
    if "study_id" in (options.given or options).columns:
        raise RepsNetError("--column study_id: name a field of the messages, such as OBR-20.")
    return _KEY_FIELDS


class _Message:
    def __init__(
        self, content: bytes, encoding: str | None, is_western: Callable[[], bool], log: IngestLog
    ) -> None:
        header = (
            re.split(rb"[\r\n]", content, maxsplit=1)[0].decode("latin-1").split(chr(content[3]))
        )
        declared = "".join(header[17:18]).upper()
        named = (codec for name, codec in _CHARACTER_SETS.items() if name in declared.split("~"))
        self._encoding = encoding or next(named, None)
        self._is_western, self._log = is_western, log
        text = _END.split(self._decoded(content), maxsplit=1)[0]
        if not header[9:] or len(set(text[3:8])) < 5:
            raise BadRowError("the message's header is damaged or cut short")
        self._message = hl7.parse("\r".join(_segments(text)))
        self._header = self._message[0]
        self.kind = self._first(self._header, 9)
        escape = re.escape(self._message.esc)
        self._escapes = re.compile(
            rf"((?:{escape}X(?:[0-9A-Fa-f]{{2}})+{escape})+)"
            rf"|{escape}([FSTREHN]|\.[a-z]{{2}})[ +-]*\d*{escape}"
        )

    def orders(self) -> list[_Group]:
        """Each OBR with the segments that follow it, and the PID and the ORC before it."""
        orders: list[_Group] = []
        before: _Group = {}
        for segment in self._message:
            name = str(segment[0])
            if name == "DSC":
                raise BadRowError("the message is continued in another; export whole messages")
            if name in ("PID", "ORC"):
                before[name] = [segment]
            elif name == "OBR":
                orders.append({**before, name: [segment]})
                before.pop("ORC", None)
            elif orders:
                orders[-1].setdefault(name, []).append(segment)
        if not orders:
            raise BadRowError("the message has no OBR segment, so it is damaged or cut short")
        return orders

    def report(self, where: str, order: _Group, fields: Sequence[str]) -> Report:
        (request,), results = order["OBR"], order.get("OBX", [])
        uids = [self._first(one, 5) for one in results if self._first(one, 3) == _STUDY_UID]
        keys = [
            self._plain(self._first(segment, int(number)))
            for name, number in (field.split("-") for field in fields)
            for segment in order.get(name, [])
        ]
        patients = [
            self._plain(self._components(repetition)[0])
            for segment in order.get("PID", [])
            for number in (3, 2)
            for repetition in self._repetitions(segment, number)
        ]
        parts = self._parts([one for one in results if self._first(one, 11) not in ("D", "W")])
        status = self._status(request, results, parts)
        if status in ("final", "corrected") and not parts:
            raise BadRowError("the result has no text; an attached PDF is not read")
        is_ours = self._first(self._header, 3).lower() == "repsnet"
        return Report(
            where,
            tuple(filter(None, (*uids, *keys) if fields[1:] else keys)),
            tuple(filter(None, patients)),
            status,
            _time(self._first(request, 22)) or _time(self._first(self._header, 7)) or UNDATED,
            parts,
            drafted_by="repsnet" if is_ours else None,
        )

    def _status(
        self, request: hl7.Segment, results: Sequence[hl7.Segment], parts: Sequence[Part]
    ) -> Status:
        own = [self._first(result, 11).upper() for result in results]
        codes = {self._first(request, 25).upper()} - {""} or set(own) - {""}
        if any(own) and not own[-1] and not results[-1][6:]:
            raise BadRowError("the message's last result is cut short")
        # In the standard "A" is an incomplete result, and in dictation systems an addendum.
        amended: Status = "corrected" if "A" in codes and has_addendum(parts) else "preliminary"
        found = {amended if code == "A" else _STATUSES.get(code) for code in codes}
        ranked: tuple[Status, ...] = ("preliminary", "corrected", "final", "withdrawn")
        if None in found or not found:
            raise BadRowError("neither OBR-25 nor OBX-11 says whether the result is final")
        return next(status for status in ranked if status in found)

    def _parts(self, results: Sequence[hl7.Segment]) -> tuple[Part, ...]:
        """The text, by section. Beside text proper, a string of no section is a name or a code."""
        kinds = {self._first(result, 2) for result in results}
        prose = kinds & {"TX", "FT"} or {"ST", ""}
        lines: list[Part] = []
        for result in results:
            kind, section = self._first(result, 2), self._section(result)
            is_text = kind in prose or (kind == "ST" and section)
            if is_text and self._first(result, 3) != _STUDY_UID:
                if self._first(result, 6):  # units, which text has none of
                    raise BadRowError("the result's text holds a delimiter that is not escaped")
                lines.append((section, "\n".join(map(self._plain, self._repetitions(result, 5)))))
        if any(section == "findings" for section, _ in lines):
            lines = [line for line in lines if line[0]]
        joined = (
            (section, "\n".join(text for _, text in group).strip())
            for section, group in groupby(lines, key=lambda line: line[0])
        )
        return tuple(part for part in joined if part[1])

    def _section(self, result: hl7.Segment) -> str | None:
        code, meaning, *_ = *self._components(self._repetitions(result, 3)[0]), ""
        suffix = code.rpartition(self._message.separators[4])[2]
        return _SUFFIXES.get(suffix) or section_of(code, meaning or code)

    def _repetitions(self, segment: hl7.Segment, number: int) -> list[str]:
        """As written: text often has a ^ or an & that nobody escaped."""
        return [str(one) for one in segment[number]] if number < len(segment) else [""]

    def _components(self, repetition: str) -> list[str]:
        return [one.strip() for one in repetition.split(self._message.separators[3])]

    def _first(self, segment: hl7.Segment, number: int) -> str:
        return self._components(self._repetitions(segment, number)[0])[0].replace('""', "")

    def _plain(self, text: str) -> str:
        """Unescaped. The library would drop what follows a lone backslash, and log the text."""

        def meaning(found: re.Match[str]) -> str:
            if found[1]:
                return self._decoded(bytes.fromhex(re.sub("[^0-9A-Fa-f]", "", found[1])))
            if found[2] in tuple("FSTRE"):
                return str(self._message.unescape(found[0]))
            return "\n" if found[2] in _BREAKS else " " if found[2] == ".sk" else ""

        return "" if text == '""' else self._escapes.sub(meaning, text)

    def _decoded(self, content: bytes) -> str:
        """Valid UTF-8 is UTF-8 whatever the header says: engines convert, and leave it as it is."""
        shifts = b"\x1b" in content and self._encoding  # ISO 2022 has only 7 bits
        for encoding in filter(None, (None if shifts else "utf-8", self._encoding)):
            with suppress(UnicodeDecodeError):
                return content.decode(encoding)
        if self._encoding or not self._is_western():
            raise BadRowError("its character set is not clear; name it, as in --encoding cp1252")
        self._log.note(
            "Messages were read as Windows-1252. If accents look wrong, pass --encoding."
        )
        return content.decode(WESTERN, "replace")


def _may_be_western(file: bytes) -> bool:
    """One message is too little to tell code pages by, and its delimiters look like garbage."""
    return decode(re.sub(rb"[\0-\x1f|^~\\&]+", b" ", file)) is not None


def _segments(text: str) -> Iterator[str]:
    """The segments, whatever ends them. A line end inside a result's text is a line break."""
    separator, escape = text[3], text[6]
    start = re.compile(rf"\s*[A-Z][A-Z\d]{{2}}({re.escape(separator)}|$)")
    segment, *lines = re.split(r"\r\r\n|\r\n?|\n", text.strip("\r\n\0\x0b\x1a\ufeff \t"))
    for line in lines:
        is_open = segment.startswith("OBX") and segment.count(separator) == 5
        found = start.match(line)
        if line.startswith(f"ADD{separator}"):
            segment += line[4:]
        elif found and (found[1] or not is_open):
            yield segment.removesuffix(f"{escape}.br{escape}")
            segment = line.lstrip()
        elif is_open:
            segment += f"{escape}.br{escape}{line}"
        elif line.strip():
            raise BadRowError("a line of the message is no segment")
    yield segment


def _time(text: str) -> datetime | None:
    """One system wrote a study's versions, so those with no zone can be compared as if in UTC."""
    with suppress(ValueError, OverflowError):
        if found := hl7.parse_datetime(text):
            return datetime.fromisoformat(found.isoformat()).replace(tzinfo=found.tzinfo or UTC)
    return None
