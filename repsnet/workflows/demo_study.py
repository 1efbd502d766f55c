"""The held-out study that the demo asks about, as files that a user could send."""

import shutil
import tempfile
from collections.abc import Iterable
from pathlib import Path

from repsnet.data.dataset import Dataset
from repsnet.data.schema import Case, Study
from repsnet.imaging.study import Frame


def choose_case(data: Dataset) -> Case:
    """The first test study with an earlier one, two views and a context, or the nearest to that.

    Among phantoms it is one with a finding. How well the model answers plays no part.
    """

    def preference(case: Case) -> tuple[bool, ...]:
        study = case.study
        drawn = data.synthetic and "none" not in map(study.metadata.get, ("finding", "nodule"))
        return bool(study.earlier), drawn, len(study.images) == 2, bool(study.context)

    return max(data.cases("test"), key=preference)


def save_study(data: Dataset, study: Study, folder: Path, name: str) -> list[Path]:
    """Its still images, or else a zip of its longest series. A CT stays DICOM, for its values."""
    images = data.study_images(study)
    folder.mkdir(parents=True, exist_ok=True)
    frames: Iterable[Frame] = images.stills
    if series := max(images.series, key=lambda one: one.length, default=None):
        frames, is_ct = series.read(range(len(series.positions))), series.hounsfield
    elif not (is_ct := all(one.hounsfield is not None for one in frames)):
        return _save_pictures(frames, folder, name)
    with tempfile.TemporaryDirectory(prefix="repsnet-") as scratch:
        if is_ct:
            from repsnet.data.phantom_series import write_volume  # pydicom is slow to import

            values = (one.hounsfield for one in frames if one.hounsfield is not None)
            write_volume(Path(scratch, name), values)
        else:
            _save_pictures(frames, Path(scratch), name)
        return [Path(shutil.make_archive(str(folder / name), "zip", scratch))]


def _save_pictures(frames: Iterable[Frame], folder: Path, name: str) -> list[Path]:
    paths = []
    for number, frame in enumerate(frames, start=1):
        paths.append(folder / f"{name}-{number}.png")
        frame.image.save(paths[-1])
    return paths
