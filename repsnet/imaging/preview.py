"""One image of a study at full size, to look at what the readers make of a source."""

from collections.abc import Sequence
from dataclasses import dataclass

from PIL import Image

from repsnet.errors import RepsNetError
from repsnet.imaging.model_input import picture
from repsnet.imaging.opening import open_study
from repsnet.settings.schema import Window


@dataclass(frozen=True)
class PreviewImage:
    image: Image.Image
    frame: int  # from 1, among the stills and then each series' slices
    frames: int
    place: str | None  # in words, if it is a slice
    warnings: Sequence[str]


def preview_image(uri: str, frame: int | None = None, window: Window | None = None) -> PreviewImage:
    """The numbered image, or else the middle one."""
    study = open_study([uri], lazy_stills=True)
    slices = [
        (n, at) for n, series in enumerate(study.series) for at in range(len(series.positions))
    ]
    frames = len(study.stills) + len(slices)
    frame = frames // 2 + 1 if frame is None else frame
    if not 1 <= frame <= frames:
        raise RepsNetError(f"--frame {frame}: the model gets frames 1 to {frames} of {uri}.")
    if frame <= len(study.stills):
        chosen, place = study.stills[frame - 1], None
    else:
        number, at = slices[frame - 1 - len(study.stills)]
        series = study.series[number]
        [chosen], position = series.read([at]), series.positions[at]
        noun, unit = ("slice", "mm") if series.axis == "space" else ("frame", "s")
        place = f"{noun} {position.index + 1:,} of {series.length:,}"
        place += f" in series {number + 1}" if study.series[1:] else ""
        place += "" if position.offset is None else f", at {position.offset:.2f} {unit}"
    if window and chosen.hounsfield is None:
        raise RepsNetError(
            f"--window {window}: frame {frame} of {uri} is no CT slice with Hounsfield values. "
            "Leave the option out."
        )
    image = picture(chosen, [window] if window else [])
    return PreviewImage(image, frame, frames, place, study.warnings)
