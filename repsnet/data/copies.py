"""Finds the pictures that are one image, resized or saved again, in O(n log n).

A perceptual hash proposes pairs, and their thumbnails decide: different chest films share most of
a hash's bits, but differ by three times the limit here.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray
from PIL import Image

SIDE = 32  # of a thumbnail

_FREQUENCIES = 16  # along each side, so a hash has 256 bits
_SORTS, _NEIGHBOURS = 16, 4  # each sort is by 64 other bits, and pairs a hash with the next ones
_MOST_BITS = 80  # in which a proposed pair differs
_LEAST_CONTRAST = 3  # the standard deviation, in grey levels, below which there is nothing to match
# The root mean square and the largest of two thumbnails' differences, in standard deviations.
_MOST_DISTANCE, _MOST_LOCAL = 0.07, 0.6
# Printouts of one form are all that close. So a copy is also twice as near as this many others.
_CROWD = 8
_CHUNK = 2048

_Pairs = NDArray[np.int64]  # (pairs, 2)


@dataclass(frozen=True)
class Copies:
    originals: Mapping[str, str] = field(default_factory=dict)  # the least hash of each set
    look_alikes: frozenset[str] = frozenset()  # so like many others that no copy stands out


def thumbnail(image: Image.Image) -> bytes:
    return image.convert("L").resize((SIDE, SIDE), Image.Resampling.BILINEAR).tobytes()


def find_copies(thumbnails: Mapping[str, bytes]) -> Copies:
    """The copies among these pictures, which are given and returned by their hashes."""
    names = sorted(name for name, data in thumbnails.items() if _has_detail(data))
    if len(names) < 2:
        return Copies()
    pixels = np.frombuffer(b"".join(thumbnails[name] for name in names), np.uint8)
    pixels = pixels.reshape(len(names), SIDE, SIDE)
    pairs = _proposed(_perceptual_hashes(pixels))
    distance, local = _differences(pixels, pairs)
    is_close = (distance <= _MOST_DISTANCE) & (local <= _MOST_LOCAL)
    stands_out = 2 * distance <= _crowd_distances(len(names), pairs, distance)[pairs].min(axis=1)
    copies, doubtful = pairs[is_close & stands_out], pairs[is_close & ~stands_out]
    first = _first_of_component(len(names), copies)
    return Copies(
        {names[i]: names[first[i]] for i in np.unique(copies)},
        frozenset(names[i] for i in np.setdiff1d(doubtful, copies)),
    )


def _has_detail(data: bytes) -> bool:
    return bool(np.frombuffer(data, np.uint8).std() >= _LEAST_CONTRAST)


def _perceptual_hashes(pixels: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """pHash: the signs of the lowest frequencies of the cosine transform, as 32 bytes."""
    cosines = np.cos(np.pi / SIDE * np.outer(np.arange(_FREQUENCIES), np.arange(SIDE) + 0.5))
    chunks = np.split(pixels, range(_CHUNK, len(pixels), _CHUNK))
    # Not above 0: a symmetric picture has terms that are zero but for rounding.
    signs = ((cosines @ chunk @ cosines.T > 1e-3).reshape(len(chunk), -1) for chunk in chunks)
    return np.concatenate([np.packbits(bits, axis=1) for bits in signs])


def _proposed(hashes: NDArray[np.uint8]) -> _Pairs:
    """Neighbours in several sorted orders. However alike the hashes, each is in few pairs."""
    random, bits, found = np.random.default_rng(0), np.unpackbits(hashes, axis=1), []
    for _ in range(_SORTS):
        chosen = np.packbits(bits[:, random.permutation(bits.shape[1])[:64]], axis=1)
        order = np.argsort(np.ascontiguousarray(chosen).view(">u8")[:, 0], kind="stable")
        for step in range(1, _NEIGHBOURS + 1):
            one, other = order[:-step], order[step:]
            is_near = np.bitwise_count(hashes[one] ^ hashes[other]).sum(axis=1) <= _MOST_BITS
            found.append((np.minimum(one, other) * len(hashes) + np.maximum(one, other))[is_near])
    return np.stack(np.divmod(np.unique(np.concatenate(found)), len(hashes)), axis=1)


def _differences(pixels: NDArray[np.uint8], pairs: _Pairs) -> NDArray[np.float32]:
    """Each pair's distance and its largest local difference, whatever their brightness."""
    result = np.empty((2, len(pairs)), np.float32)
    for start in range(0, len(pairs), _CHUNK):
        both = pixels[pairs[start : start + _CHUNK]].reshape(-1, 2, SIDE**2).astype(np.float32)
        both -= both.mean(axis=2, keepdims=True)
        both /= np.sqrt(np.square(both).mean(axis=2, keepdims=True))
        squares = np.square(both[:, 0] - both[:, 1])
        result[:, start : start + _CHUNK] = np.sqrt([squares.mean(axis=1), squares.max(axis=1)])
    return result


def _crowd_distances(
    count: int, pairs: _Pairs, distance: NDArray[np.float32]
) -> NDArray[np.float64]:
    """How far each picture is from its eighth nearest; infinitely, if it is in fewer pairs."""
    ends, distances = pairs.ravel(), distance.repeat(2)
    order = np.lexsort((distances, ends))
    ends, distances = ends[order], distances[order]
    is_eighth = np.arange(len(ends)) - np.searchsorted(ends, ends) == _CROWD - 1
    result = np.full(count, np.inf)
    result[ends[is_eighth]] = distances[is_eighth]
    return result


def _first_of_component(count: int, pairs: _Pairs) -> NDArray[np.int64]:
    from scipy.sparse import coo_array, csgraph  # slow to import

    graph = coo_array((np.ones(len(pairs)), tuple(pairs.T)), shape=(count, count))
    _, labels = csgraph.connected_components(graph, directed=False)
    return np.asarray(np.unique(labels, return_index=True)[1][labels])
