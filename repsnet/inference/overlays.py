"""Heatmaps drawn over their images, as PNG files."""

import io
import re
from collections.abc import Iterator, Sequence, Set

import numpy as np
from PIL import Image

from repsnet.errors import RepsNetError
from repsnet.imaging.study import StudyImages
from repsnet.inference.replies import Answer, Heatmap, Reply, Report, SeriesRead
from repsnet.progress import say
from repsnet.storage import files

_NAME = re.compile(r"answer-\d+(-sentence-\d+)?-(image|series-\d+-(slice|frame))-\d+\.png")
_LONGEST_SIDE = 1024
_OPACITY = 0.6  # at the strongest cell
_WEAK, _STRONG = (220, 30, 30), (255, 235, 0)

_Shown = tuple[int | None, int]  # a heatmap's `series` and `index`


def overlay(picture: Image.Image, heatmap: Heatmap) -> Image.Image:
    shown = picture.convert("RGB")
    shown.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
    cells = Image.fromarray(np.array(heatmap.rows, np.float32))
    heat = np.asarray(cells.resize(shown.size, Image.Resampling.BILINEAR))[..., None]
    colour = heat * np.array(_STRONG) + (1 - heat) * np.array(_WEAK)
    mixed = np.asarray(shown) * (1 - _OPACITY * heat) + colour * _OPACITY * heat
    return Image.fromarray(mixed.round().astype(np.uint8))


def earlier_overlays(folder: files.Uri, overwrite: bool) -> list[str]:
    """Another study's overlays must not stay among this one's. Other files are left alone."""
    folder = files.absolute(folder)
    if files.exists(folder):
        raise RepsNetError(f"--overlays: {folder} is a file. Name a folder.")
    earlier = [name for name in files.list_files(folder) if _NAME.fullmatch(name)]
    if earlier and not overwrite:
        raise RepsNetError(
            f"--overlays: {folder} already holds overlays. Use another folder, or pass --overwrite."
        )
    return earlier


def write_overlays(folder: files.Uri, study: StudyImages, reply: Reply | Report) -> None:
    """Files such as "answer-4-sentence-2-image-1.png" and "answer-1-series-1-slice-57.png"."""
    answers = reply.answers if isinstance(reply, Reply) else [s.answer for s in reply.sections]
    folder, named = files.absolute(folder), list(_named(answers, reply.series))
    for name in earlier_overlays(folder, overwrite=True):
        files.remove(files.join(folder, name))
    pictures = _pictures(study, {(heatmap.series, heatmap.index) for _, heatmap in named})
    for name, heatmap in named:
        png = io.BytesIO()
        overlay(pictures[heatmap.series, heatmap.index], heatmap).save(png, "PNG", compress_level=3)
        files.write_bytes(files.join(folder, name), png.getvalue())
    say(f"overlays: {len(named)} in {folder}")


def _pictures(study: StudyImages, wanted: Set[_Shown]) -> dict[_Shown, Image.Image]:
    """Only these are decoded, each series in one pass."""
    pictures = {(None, at): study.stills[at].image for series, at in wanted if series is None}
    slices: dict[_Shown, Image.Image] = {}
    for number, series in enumerate(study.series):
        shown = {at: (number, one.index) for at, one in enumerate(series.positions)}
        if places := [at for at in shown if shown[at] in wanted]:
            frames = zip(places, series.read(places), strict=True)
            slices |= {shown[at]: frame.image for at, frame in frames}
    return slices | pictures


def _named(
    answers: Sequence[Answer], series: Sequence[SeriesRead]
) -> Iterator[tuple[str, Heatmap]]:
    for number, answer in enumerate(answers, 1):
        parts = {"": answer.heatmaps}
        parts |= {f"-sentence-{at}": one.heatmaps for at, one in enumerate(answer.sentences, 1)}
        for part, heatmaps in parts.items():
            for one in heatmaps:
                kind = "image"
                if one.series is not None:
                    if not any(map(any, one.rows)):  # most of a series
                        continue
                    kind = f"series-{one.series + 1}-{series[one.series].unit}"
                yield f"answer-{number}{part}-{kind}-{one.index + 1}.png", one
