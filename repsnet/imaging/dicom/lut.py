"""Look-up tables: modality, VOI and palette.

pydicom's own keep the index in the type of the table's entries, so that a long table of 8-bit
entries wraps around, and they expand a segmented table without a limit.
"""

from dataclasses import dataclass

import numpy as np
from pydicom import Dataset

from repsnet.imaging.dicom.parsing import DAMAGE, items

_MAX_ENTRIES = 2**16
_DISCRETE, _LINEAR = 0, 1
_MAX_SWEEPS = 8  # a grey table crosses its range about once; with swapped bytes, hundreds of times


@dataclass(frozen=True)
class LookupTable:
    first: int  # the value that the first entry is for
    entries: np.ndarray
    bits: int

    def apply(self, values: np.ndarray) -> np.ndarray:
        index = np.clip(values - self.first, 0, len(self.entries) - 1)
        looked_up: np.ndarray = self.entries[np.rint(index).astype(np.int32)]
        return looked_up


def grayscale_lut(
    holder: Dataset, keyword: str, little_endian: bool, signed: bool
) -> LookupTable | None:
    """The first table of a ModalityLUTSequence or VOILUTSequence, unless it is malformed."""
    try:
        item = items(holder, keyword)[0]
        count, first, bits = _descriptor(item.LUTDescriptor, signed)
        entries = _entries(item.LUTData, count, little_endian)
    except DAMAGE:
        return None
    if np.abs(np.diff(entries)).sum() > _MAX_SWEEPS * np.ptp(entries):
        return None
    # Many writers say 16 bits and fill 10 to 14, or say fewer than they fill.
    used = int(entries.max()).bit_length()
    return LookupTable(first, entries, bits if bits - 1 <= used <= bits else max(used, 1))


def palette(dataset: Dataset, little_endian: bool, signed: bool) -> list[LookupTable]:
    """Red, green and blue, with 8-bit entries."""
    count, first, bits = _descriptor(dataset.RedPaletteColorLookupTableDescriptor, signed)
    channels = []
    for colour in ("Red", "Green", "Blue"):
        keyword = f"{colour}PaletteColorLookupTableData"
        if keyword in dataset:
            channels.append(_entries(dataset[keyword].value, count, little_endian))
        else:
            words = _words(dataset[f"Segmented{keyword}"].value, bits // 8, little_endian)
            channels.append(_expanded(words))
    # By the entries, not the descriptor: many writers say 16 bits and fill only 8 or 12.
    used = int(max(channel.max() for channel in channels)).bit_length()
    shift = 8 if used > 14 else max(used - 8, 0)
    return [LookupTable(first, (channel >> shift).astype(np.uint8), 8) for channel in channels]


def _descriptor(values: list[int] | bytes, signed: bool) -> tuple[int, int, int]:
    count, first, bits = _words(values, 2, True).tolist() if isinstance(values, bytes) else values
    if not 8 <= bits <= 16:
        raise ValueError("a table has 8 to 16 bits")
    first %= 2**16  # the file may not say whether this is signed
    return count % 2**16 or 2**16, first - 2**16 if signed and first >= 2**15 else first, bits


def _entries(data: bytes | list[int] | int, count: int, little_endian: bool) -> np.ndarray:
    if isinstance(data, bytes):
        entries = _words(data, 1 if len(data) < min(count + 2, 2 * count) else 2, little_endian)
    else:
        entries = np.array(data, dtype=np.int32, ndmin=1) % 2**16
    if len(entries) < max(count - 1, 1):  # 65,535 entries for 65,536 are common
        raise ValueError("the table is shorter than its descriptor says")
    return entries[:count]


def _words(data: bytes, size: int, little_endian: bool) -> np.ndarray:
    return np.frombuffer(data, f"{'<' if little_endian else '>'}u{size}").astype(np.int32)


def _expanded(words: np.ndarray) -> np.ndarray:
    entries: list[int] = []
    offset = 0
    while offset + 2 < len(words):
        kind, length = int(words[offset]), int(words[offset + 1])
        if kind == _DISCRETE:
            entries += words[offset + 2 : offset + 2 + length].tolist()
            offset += 2 + length
        elif kind == _LINEAR:
            entries += np.rint(np.linspace(entries[-1], words[offset + 2], length + 1)[1:]).tolist()
            offset += 3
        if kind not in (_DISCRETE, _LINEAR) or len(entries) > _MAX_ENTRIES:
            raise ValueError("an indirect segment, or too many entries")
    return np.array(entries, dtype=np.int32)
