"""The files of a source, and the images that its rows name."""

import os
import posixpath
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from repsnet.data.rows import BadRowError, SourceImage
from repsnet.errors import RepsNetError
from repsnet.storage.files import exists, is_empty, is_remote, join, list_files

IMAGE_NOT_FOUND = "image not found"
IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp", ".webp", ".dcm", ".dicom")
_WINDOWS_ROOT = re.compile(r"[A-Za-z]:/|//")  # a drive or a network share
_ASKED_SINGLY = 200  # after so many files on S3, listing their folder is quicker


class Source:
    """A folder, or one table with the folder that it lies in."""

    def __init__(self, uri: str) -> None:
        self.uri = uri
        self.is_file = exists(uri)
        self._files = FileIndex()
        if self.is_file:
            self.folder, name = posixpath.split(uri)
            self.names = [name]
        else:
            self.folder = uri
            self.names = [name for name in self._files.names(uri) if not _is_litter(name)]
        if not self.names:
            raise RepsNetError(f"{uri}: there is no such file, nor a folder with files in it.")
        self.moved: dict[str, str] = {}  # a file -> the Windows path that was taken to mean it

    def file(self, name: str) -> str:
        return join(self.folder, name)

    def find_image(self, path: str, table: str) -> SourceImage | None:
        """Look beside the table, then in its images folder, then at the top of the source."""
        name = path if "://" in path else posixpath.normpath(path.replace("\\", "/"))
        if not _is_possible(name):
            return None
        if name.startswith(("/", "s3://")) and self._files.has(name):
            return SourceImage(name, name)
        if _WINDOWS_ROOT.match(name):
            return self._find_moved(name, table, self._find_relative)
        if "://" in name and not is_remote(name):
            raise BadRowError(
                "image is a web address", f'image "{path}" is not a file: download it first'
            )
        return None if name.startswith(("/", "s3://")) else self._find_relative(name, table)

    def find_folder(self, path: str, table: str) -> SourceImage | None:
        """A folder of one study's files, where `find_image` would look for a file."""
        name = path.rstrip("/") if "://" in path else posixpath.normpath(path.replace("\\", "/"))
        if (
            not _is_possible(name)
            or not name.strip("./")
            or ("://" in name and not is_remote(name))
        ):
            return None
        if _WINDOWS_ROOT.match(name) and not (name[0] == "/" and self._files.is_folder(name)):
            return self._find_moved(name, table, self.find_folder)
        if name.startswith(("/", "s3://")):
            places = [name]
        else:
            places = [self._resolve(f"./{folder}/{name}") for folder in self._image_folders(table)]
        # A cell that was cut down to "images" or "." must not make a study of every file.
        others = {self._resolve(f"./{folder}") for folder in self._image_folders(table)}
        for place in dict.fromkeys(places):
            holds_others = any(f"{other}/".startswith(f"{place}/") for other in others)
            if not holds_others and self._files.is_folder(place):
                shown = posixpath.normpath(posixpath.join(posixpath.dirname(table), name))
                return SourceImage(name if "://" in name else shown, place, holds_files=True)
        return None

    def _find_relative(self, name: str, table: str) -> SourceImage | None:
        beside = posixpath.dirname(table)
        # macOS and Windows store the same accented name differently.
        spellings = [name, unicodedata.normalize("NFC", name), unicodedata.normalize("NFD", name)]
        if not name.lower().endswith(IMAGE_SUFFIXES):
            spellings += [name + suffix for suffix in IMAGE_SUFFIXES]
        paths = dict.fromkeys(
            posixpath.normpath(posixpath.join(folder, spelling))
            for folder in self._image_folders(table)
            for spelling in spellings
        )
        found = next(filter(self._files.has, map(self._resolve, paths)), None)
        found = found or next(filter(None, (self._files.like(self.folder, p) for p in paths)), None)
        if not found:
            return None
        if folded(posixpath.basename(found)) != folded(posixpath.basename(name)):
            self._check_extension(name, found)
        return SourceImage(posixpath.normpath(posixpath.join(beside, name)), found)

    def _check_extension(self, name: str, found: str) -> None:
        """Refuse a name without extension that fits two files, such as an image and its mask."""
        stem, own = posixpath.splitext(found)
        for other in IMAGE_SUFFIXES:
            if other != own.lower() and self._files.has(stem + other):
                raise BadRowError(
                    "an image's name fits two files",
                    f'image "{name}" could be "{name}{own}" or "{name}{other}": add its extension',
                )

    def _image_folders(self, table: str) -> list[str]:
        beside = posixpath.dirname(table)
        folders = [beside, posixpath.join(beside, "images"), ""]
        if posixpath.basename(beside or self.folder) == "annotations":
            # COCO's annotations/captions_val2017.json describes val2017/ or images/val2017/.
            part = posixpath.basename(table).partition(".")[0].rpartition("_")[2]
            candidates = (part, f"images/{part}", "images", "")
            folders += [posixpath.join(beside, "..", place) for place in candidates]
        return folders

    def _find_moved(
        self, name: str, table: str, find: Callable[[str, str], SourceImage | None]
    ) -> SourceImage | None:
        """A path on the table's first machine, by as much of its end as exists here."""
        parts = name.split("/")
        for start in range(1, len(parts)):
            image = find("/".join(parts[start:]), table) if parts[start] else None
            if image and isinstance(image.content, str):
                if folded(self.moved.setdefault(image.content, name)) != folded(name):
                    raise BadRowError(
                        "two Windows paths end in the same file",
                        f'"{name}" and an earlier path both end in "{image.name}": copy their '
                        "folders too",
                    )
                return image
        return None

    def _resolve(self, relative: str) -> str:
        scheme, separator, path = self.folder.rpartition("://")
        return scheme + separator + posixpath.normpath(posixpath.join(path, relative))


def missing_image(name: str) -> BadRowError:
    # A mis-mapped column could put a whole report here.
    shown = name if len(name) <= 120 and name.count(" ") <= 6 else "(not a file name)"
    return BadRowError(IMAGE_NOT_FOUND, f'image "{shown}" not found')


def _is_possible(name: str) -> bool:
    longest = max(len(part.encode()) for part in name.split("/"))
    return "\0" not in name and len(name.encode()) <= 1024 and longest <= 255


def _is_litter(name: str) -> bool:
    """Hidden files, Office's lock files and what macOS adds to archives."""
    return any(part.startswith((".", "~$", "__MACOSX")) for part in name.split("/"))


class FileIndex:
    """Which files exist, with few requests to S3 however many are asked about."""

    def __init__(self) -> None:
        self._listed: tuple[str, ...] = ()
        self._remote: dict[str, bool] = {}
        self._asked: list[str] = []
        self._entries: dict[str, dict[str, list[str]]] = {}

    def names(self, folder: str) -> list[str]:
        if not is_remote(folder):
            return sorted(_walk(Path(folder)))
        names = list_files(folder)
        self._listed += (f"{folder}/",)
        self._remote.update((f"{folder}/{name}", True) for name in names)
        return names

    def has(self, uri: str) -> bool:
        if not is_remote(uri):
            return exists(uri)
        if uri not in self._remote and not uri.startswith(self._listed):
            self._remote[uri] = exists(uri)
            self._asked.append(posixpath.dirname(uri.removeprefix("s3://")))
            if len(self._asked) == _ASKED_SINGLY:
                if common := posixpath.commonpath(self._asked):
                    self.names(f"s3://{common}")
                self._asked.clear()
        return self._remote.get(uri, False)

    def is_folder(self, uri: str) -> bool:
        if not is_remote(uri):
            return os.path.isdir(uri)  # noqa: PTH112  # which, unlike Path's, never raises
        return not uri.lower().endswith(IMAGE_SUFFIXES) and not is_empty(uri)

    def like(self, folder: str, path: str) -> str | None:
        """The one file on a disk that Windows, which ignores case, would find there."""
        for part in () if is_remote(folder) else path.split("/"):
            names = [part] if part == ".." else self._inside(folder).get(folded(part), [])
            if part not in names and len(names) != 1:
                return None
            folder = join(folder, part if part in names else names[0])
        return folder if not is_remote(folder) and exists(folder) else None

    def _inside(self, folder: str) -> dict[str, list[str]]:
        if folder not in self._entries:
            entries = self._entries[folder] = defaultdict(list)
            with suppress(OSError):
                for name in os.listdir(folder):  # noqa: PTH208
                    entries[folded(name)].append(name)
        return self._entries[folder]


def _walk(root: Path) -> Iterator[str]:
    """All files under a folder. A link is followed unless it leads to files already covered."""
    home, seen = root.resolve(), set[Path]()
    for parent, folders, names in os.walk(root, followlinks=True):
        for name in sorted(folders):
            if (path := Path(parent, name)).is_symlink():
                target = Path(os.path.realpath(path))
                if target in seen or target.is_relative_to(home) or home.is_relative_to(target):
                    folders.remove(name)
                seen.add(target)
        folders.sort()
        inside = Path(parent).relative_to(root).as_posix()
        yield from (name if inside == "." else f"{inside}/{name}" for name in names)


def folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()
