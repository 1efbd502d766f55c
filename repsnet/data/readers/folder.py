"""Which tables in a folder are the data, and which split each one's name gives it."""

import re
from collections import Counter

from repsnet.data.readers.columns import SPLIT_NAMES, simplified
from repsnet.data.readers.files import TABLE_SUFFIXES
from repsnet.data.readers.source import Source
from repsnet.data.schema import Split
from repsnet.errors import RepsNetError

_NOT_DATA = ("dataset_info.json", "dataset_infos.json", "dataset_dict.json", "state.json")
_COCO_OTHERS = re.compile(r"annotations/(instances|person_keypoints)_\w+\.json$")
_SPLIT_FOLDER = re.compile(
    rf"(?:images?|imgs?|data)?({'|'.join(SPLIT_NAMES)})(?:images?|imgs?|data|split|set|\d+)?"
)
_SHARD = re.compile(r"-\d{5}-of-\d{5}")


def find_tables(source: Source) -> dict[str, Split | None]:
    names = _table_files(source)
    splits = {name: split_named(name) for name in names}
    # Hugging Face calls undivided data "train", and a lone "test.csv" is as likely a trial.
    lone = len(names) == 1 and not _SHARD.search(names[0])
    return dict.fromkeys(names) if lone or set(splits.values()) == {"train"} else splits


def _table_files(source: Source) -> list[str]:
    if source.is_file:
        return source.names
    # A dataset written inside the source folder is not part of the source.
    written = tuple(
        name.removesuffix("manifest.json") for name in source.names if "/manifest.json" in name
    )
    names = [
        name
        for name in source.names
        if name.lower().endswith(TABLE_SUFFIXES)
        and not name.endswith(_NOT_DATA)
        and not name.startswith(written)
        and not _COCO_OTHERS.search(name)
    ]
    if "manifest.json" in names and any(name.endswith("/examples.parquet") for name in names):
        raise RepsNetError(f"{source.uri}: this is a dataset already. Give its source instead.")
    if not names:
        raise RepsNetError(
            f"{source.uri}: the folder has no table. Add a CSV, JSON, Parquet or xlsx file with "
            '"image" and "answer" columns.'
        )
    top = [name for name in names if "/" not in name]
    if len(top) == 1 and not any(map(split_named, names)):
        return top
    if names[1:] and not all(map(split_named, names)):
        listed = ", ".join(names[:6]) + (", ..." if names[6:] else "")
        raise RepsNetError(
            f"{source.uri}: the folder has several tables ({listed}). Give the path of one, or "
            "name each after its split (train, validation, test)."
        )
    stems = Counter(name.removesuffix(".gz").rpartition(".")[0] for name in names)
    if twice := [stem for stem, count in stems.items() if count > 1]:
        raise RepsNetError(f'{source.uri}: "{twice[0]}" is there in two formats. Keep one.')
    return names


def split_of_folder(path: str) -> Split | None:
    """The split of an image under "test/" or "val2017/", but not under "stress test/"."""
    found = (_SPLIT_FOLDER.fullmatch(simplified(name)) for name in reversed(path.split("/")[:-1]))
    return next((SPLIT_NAMES[folder[1]] for folder in found if folder), None)


def split_named(name: str) -> Split | None:
    """The split in a name like "data/train-00000-of-00001.parquet" or "val/metadata.csv"."""
    for part in reversed(name.lower().split("/")):
        splits = {SPLIT_NAMES[word] for word in re.findall("[a-z]+", part) if word in SPLIT_NAMES}
        if splits:
            return splits.pop() if len(splits) == 1 else None
    return None
