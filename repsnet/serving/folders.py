"""A folder that a browser sends file by file, read as `predict` reads it from a disk."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from repsnet.imaging.sources import Source, image_files, is_junk


class SentStudy(NamedTuple):
    files: list[Source]
    left_out: int  # files of its folders that are not its images, such as a disc's viewer


def sent_study(sent: Sequence[Source]) -> SentStudy:
    """A file named FOLDER/NAME is one of that folder's. Any other, ./NAME too, was chosen."""
    folders, unread, left_out = defaultdict[str, list[Source]](list), set[Source](), 0
    for file in sent:
        folder, _, name = file.name.partition("/")
        if name and folder.strip("."):
            (unread.add if is_junk(name) else folders[folder].append)(file)
    for folder, inside in folders.items():
        others = set(inside) - set(image_files(inside, folder))
        unread |= others
        left_out += len(others)
    return SentStudy([file for file in sent if file not in unread] or list(sent), left_out)
