"""Turns the files that rows name into their studies' stills and series: one patient's, no pages."""

import hashlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import datetime
from typing import TYPE_CHECKING

from repsnet.data.image_ingestor import DecodedFile, ImageIngestor
from repsnet.data.patients import patient_key, same_patient
from repsnet.data.rows import BadRowError, IngestLog, SourceImage, SourceRow, counted
from repsnet.data.schema import Study, StudyImage, StudySeries
from repsnet.data.studies import OTHER_PATIENT, note_sampling
from repsnet.errors import RepsNetError, StorageUnavailableError
from repsnet.imaging.formats import START_BYTES, kind_of
from repsnet.imaging.identity import PATIENT_TAGS, first_time
from repsnet.imaging.layout import FrameRef, Layout, arrange
from repsnet.imaging.limits import MOST_IMAGES
from repsnet.imaging.sources import Source, image_files, in_folder, in_zip, source_of
from repsnet.imaging.study import Place

if TYPE_CHECKING:
    from repsnet.imaging.dicom.series import Instance

_Files = tuple[SourceImage, ...]
_Person = tuple[str, str]

_MEMBER = "\0"  # in a key, between a folder or a zip and the number of one of its files


class RowFiles:
    """The image files of one source's rows. Those of a study's rows must be one patient's."""

    def __init__(self, limit: int | None, log: IngestLog) -> None:
        self._limit, self._log = limit, log
        self._pages: dict[str, set[str | int]] = defaultdict(set)  # files, by kind of page
        self._headers: dict[str, list[Instance]] = {}  # by study: a file for each set of tags
        self._members: dict[str | bytes, list[SourceImage]] = {}  # of folders and zips
        # By study: its files, each with the first row that names it.
        self._named: dict[str, dict[str | bytes, tuple[SourceImage, str]]] = defaultdict(dict)
        self._singly: dict[str | bytes, str] = {}  # a file that a cell names, and for which study
        self._whole: dict[str, Study] = {}
        self._patients: dict[str, str] = {}  # by study, as its rows name them
        # By a row's patient id and its files': the first value of each of the other patient tags.
        self._people: dict[_Person, dict[str, str]] = defaultdict(dict)
        self._namesakes: set[_Person] = set()  # those whose files differ in one

    def requested(self, row: SourceRow, ingestor: ImageIngestor) -> SourceRow:
        """The row with stand-ins for the files that are to be decoded."""
        images, faults = list[SourceImage](), list(row.faults)
        for image in row.images:
            if isinstance(image.content, str) and not image.member:
                self._singly.setdefault(image.content, row.study_id or row.where)
            try:
                images += map(ingestor.request, self._unpacked(image))
            except StorageUnavailableError:
                raise
            except RepsNetError as error:
                faults.append(BadRowError("unreadable image", str(error)))
        return replace(row, images=tuple(images), faults=tuple(faults))

    def faults(self, row: SourceRow, ingestor: ImageIngestor) -> list[BadRowError]:
        headers, faults = [], []
        for file in row.images:
            try:
                headers.append(ingestor.frames(file).file.header)
            except BadRowError as error:
                faults.append(error)
        if self._holds_others(row):  # as when the end of its path is left blank
            return [BadRowError("its folder holds the images of several other studies")]
        # Found now, since a study's series is made of the files of all its sound rows.
        if not same_patient(self._patients.get(row.study_id or ""), row.patient_id):
            faults.append(BadRowError(OTHER_PATIENT))
        # A folder may have a thousand files that are wrong in one way.
        faults = faults[:MOST_IMAGES] + self._patient_faults(row, [*filter(None, headers)])
        return faults or _study_faults(row.images, headers)

    def add(self, row: SourceRow, ingestor: ImageIngestor) -> bool:
        """Count a sound row's files to its study. False if they are all pages."""
        if row.study_id and row.patient_id:
            self._patients[row.study_id] = row.patient_id
        for person, header in _people(row, ingestor):
            for tag in header.identity.keys() & PATIENT_TAGS[1:]:
                value = header.identity[tag]
                if self._people[person].setdefault(tag, value) != value:
                    self._namesakes.add(person)
        for file in row.images:
            if page := ingestor.frames(file).page:
                key = file.content
                self._pages[page].add(key if isinstance(key, str) else hash(key))
            elif row.study_id:
                self._named[row.study_id].setdefault(file.content, (file, row.where))
        return any(ingestor.frames(file).frames for file in row.images)

    def shown(self, row: SourceRow, ingestor: ImageIngestor) -> Study:
        """A row's images and their time, as a study that is named after its pixels.

        The slices of a series may have a row each. Then every row gets all of the study's images.
        """
        if not row.study_id:
            return self._arranged(row.images, ingestor)
        named = self._named[row.study_id]
        if row.study_id not in self._whole:
            files = tuple(file for file, _ in named.values())
            self._whole[row.study_id] = self._arranged(files, ingestor)
        whole = self._whole[row.study_id]
        if whole.series or row.images == tuple(file for file, _ in named.values()):
            return whole
        return replace(self._arranged(row.images, ingestor), time=whole.time)

    def has_namesake(self, row: SourceRow, ingestor: ImageIngestor) -> bool:
        """Whether its patient's id is also another person's, as between two hospitals."""
        return any(person in self._namesakes for person, _ in _people(row, ingestor))

    def adds_slices(self, row: SourceRow, shown: Study) -> bool:
        named = self._named[row.study_id] if row.study_id and shown.series else {}
        return any(named[it.content][1] == row.where for it in row.images if it.content in named)

    def patient_tag(self, row: SourceRow, ingestor: ImageIngestor) -> str | None:
        """The PatientID of a row without faults, whose files therefore agree."""
        headers = (ingestor.frames(file).file.header for file in row.images)
        return min(
            (header.patient for header in headers if header and header.patient), default=None
        )

    def note(self) -> None:
        if self._namesakes:
            self._log.note(
                f"No earlier studies for {counted(len(self._namesakes), 'patient id')} whose DICOM "
                "files differ in the name, the date of birth or the issuer."
            )
        for kind, files in self._pages.items():
            self._log.note(f"{counted(len(files), 'file')} passed over: {kind}.")

    def _holds_others(self, row: SourceRow) -> bool:
        """Whether files or folders inside its own are named for two other studies."""
        paths = {file.member.name for file in row.images if file.member}
        own = {str(file.content).partition(_MEMBER)[0] for file in row.images if file.member}
        studies = set[str | None]()
        while paths := paths - own - {""}:
            studies.update(map(self._singly.get, paths))
            paths = {path.rpartition("/")[0] for path in paths}
        return len(studies - {None, row.study_id}) > 1

    def _unpacked(self, image: SourceImage) -> Iterator[SourceImage]:
        content = image.content
        is_zip = isinstance(content, bytes) and kind_of(content[:START_BYTES]) == "zip"
        if not (image.holds_files or is_zip):
            yield image
            return
        if isinstance(content, str):
            if content not in self._members:
                self._members[content] = self._listed(image, content)
            members = self._members[content]
        else:
            sources = image_files(in_zip(source_of((content, image.name))), image.name)
            members = [SourceImage(source.name, source.read()) for source in sources]
        for member in members:
            yield replace(member, view=image.view, modalities=image.modalities)

    def _listed(self, image: SourceImage, uri: str) -> list[SourceImage]:
        """The image files of a folder or a zip, under the names that the table would give them."""
        is_zip = uri.lower().endswith(".zip")
        inside: list[Source] = in_folder(uri) or (in_zip(source_of(uri)) if is_zip else [])
        sources = image_files(inside, f'image "{image.name}"')
        if others := len(inside) - len(sources):
            self._pages["not among the images of its folder or zip"].update(
                f"{uri}/{number}" for number in range(others)
            )
        return [
            SourceImage(
                image.name + one.name.removeprefix(uri), f"{uri}{_MEMBER}{number}", member=one
            )
            for number, one in enumerate(sources)
        ]

    def _arranged(self, images: _Files, ingestor: ImageIngestor) -> Study:
        images = tuple(image for image in images if ingestor.frames(image).frames)
        decoded = [ingestor.frames(image) for image in images]
        try:
            layout = arrange([one.file for one in decoded], self._limit or MOST_IMAGES)
        except RepsNetError as error:
            raise BadRowError("too many slices", str(error)) from None
        for warning in layout.warnings:
            self._log.note(f"In at least one study, {warning}")
        study = _study(layout, images, decoded)
        if self._limit and sum(len(one.frames) for one in decoded) > self._limit:
            note_sampling(self._log, self._limit)
            study = _sampled(study)
        return study

    def _patient_faults(self, row: SourceRow, headers: Sequence["Instance"]) -> list[BadRowError]:
        if not headers:
            return []
        from repsnet.data.headers import check_one_patient  # pydicom is slow to import

        files = [*self._headers.get(row.study_id or "", ()), *headers]
        try:
            check_one_patient(files)
        except BadRowError as error:
            return [error]
        if row.study_id:
            self._headers[row.study_id] = [*{(*it.identity.items(),): it for it in files}.values()]
        return []


def _people(row: SourceRow, ingestor: ImageIngestor) -> Iterator[tuple[_Person, "Instance"]]:
    for file in row.images:
        if header := ingestor.frames(file).file.header:
            yield (patient_key(row.patient_id or ""), patient_key(header.patient)), header


def _study_faults(files: _Files, headers: Sequence["Instance | None"]) -> list[BadRowError]:
    """A patient's whole folder is no study. One order may have several, as in a DICOM export."""
    orders: dict[str, dict[str, str]] = defaultdict(dict)  # by folder or zip, and then by UID
    for file, header in zip(files, headers, strict=True):
        if file.member and header and header.study:
            orders[str(file.content).partition(_MEMBER)[0]][header.study] = header.accession
    if any(len({order or uid for uid, order in one.items()}) > 1 for one in orders.values()):
        return [BadRowError("its folder or zip holds several DICOM studies; name that of one")]
    return []


def _time(decoded: Sequence[DecodedFile]) -> datetime | None:
    """That of the last DICOM study among the files, since a row may name the earlier one's too."""
    times: dict[str, list[datetime | None]] = defaultdict(list)
    for header in filter(None, (one.file.header for one in decoded)):
        times[header.study].append(header.time)
    return max(filter(None, map(first_time, times.values())), default=None)


def _study(layout: Layout, images: _Files, decoded: Sequence[DecodedFile]) -> Study:
    def image(ref: FrameRef) -> StudyImage:
        frame, named = decoded[ref.file].frames[ref.frame], images[ref.file]
        view = named.view
        if header := decoded[ref.file].file.header:
            frame = replace(frame, body_part=header.body_part, side=header.side)
            view = view or (header.view if named.member else None)
        return replace(frame, view=view, modalities=frame.modalities or named.modalities)

    stills = tuple(map(image, layout.stills))
    series = tuple(
        StudySeries(one.axis, tuple(map(image, one.frames)), tuple(one.positions), one.length)
        for one in layout.series
    )
    digests = [one.picture for one in stills] + [
        hashlib.sha256("".join(it.picture for it in one.slices).encode()).hexdigest()
        for one in series
    ]
    return Study(
        "+".join(digest[:16] for digest in digests),
        stills,
        series=series,
        time=_time(decoded),
        even=tuple(layout.even) if series else None,
    )


def _sampled(study: Study) -> Study:
    """The study with only its even choice of images."""
    if not study.even:
        return study
    kept: dict[int | None, list[int]] = defaultdict(list)
    for place in sorted(study.even, key=lambda place: place.at):
        kept[place.series].append(place.at)
    numbers = sorted(number for number in kept if number is not None)
    series = tuple(
        replace(
            one := study.series[number],
            slices=tuple(one.slices[at] for at in kept[number]),
            positions=tuple(one.positions[at] for at in kept[number]),
        )
        for number in numbers
    )
    even = tuple(
        Place(None if number is None else numbers.index(number), kept[number].index(at))
        for number, at in study.even
    )
    stills = tuple(study.images[at] for at in kept[None])
    return replace(study, images=stills, series=series, even=even if series else None)
