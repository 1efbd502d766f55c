"""How many known copies ingest notices, and how many different patients' films it mistakes."""

import argparse
import io
import re
import time
from collections import defaultdict
from collections.abc import Mapping
from itertools import combinations, product
from pathlib import Path

from PIL import Image, ImageOps

from repsnet.data.copies import SIDE, find_copies, thumbnail

SHARING = ("vqa-med-2019", "medpix", "vqa-rad")  # all three name their images by MedPix's ids
RESAVED = ((224, 75), (128, 60), (64, 75))  # a side, and JPEG's quality
EVERY = 10  # of IU X-Ray's films, is saved again


def main() -> None:
    command = argparse.ArgumentParser(description=__doc__)
    command.add_argument("data", type=Path, help=f"holds iu-xray, {', '.join(SHARING)}")
    data: Path = command.parse_args().data
    known_pairs({name: thumbnails(data / name) for name in SHARING})
    films = thumbnails(data / "iu-xray")
    chest_films(films)
    growth(films)


def thumbnails(folder: Path) -> dict[str, bytes]:
    paths = sorted(path for path in folder.rglob("*") if path.suffix in (".jpg", ".png"))
    return {str(path): thumbnail(Image.open(path)) for path in paths}


def known_pairs(sets: Mapping[str, Mapping[str, bytes]]) -> None:
    originals = find_copies({k: v for one in sets.values() for k, v in one.items()}).originals
    by_id: dict[str, dict[str, list[str]]] = {name: defaultdict(list) for name in sets}
    for name, paths in sets.items():
        for path in paths:
            by_id[name][re.findall(r"synpic\d+", path)[-1]].append(originals.get(path, path))
    for one, other in combinations(sets, 2):
        shared = by_id[one].keys() & by_id[other].keys()
        found = sum(not set(by_id[one][key]).isdisjoint(by_id[other][key]) for key in shared)
        print(f"{one} and {other}: {found} of the {len(shared)} images with one id")


def chest_films(films: Mapping[str, bytes]) -> None:
    found = find_copies(films)
    patients = defaultdict(set)
    for path, original in found.originals.items():
        patients[original].add(Path(path).name.partition("_")[0])
    print(
        f"iu-xray: {sum(len(ids) > 1 for ids in patients.values())} matches of different patients "
        f"and {len(found.look_alikes)} look-alikes among {len(films):,} films"
    )
    for side, quality in RESAVED:
        made = {path: resaved(path, side, quality) for path in list(films)[::EVERY]}
        originals = find_copies({**films, **{f"~{k}": v for k, v in made.items()}}).originals
        right = sum(originals.get(f"~{path}") == originals.get(path, "") for path in made)
        print(f"  at {side} pixels and quality {quality}: {right} of {len(made)} copies")


def resaved(path: str, side: int, quality: int) -> bytes:
    Image.open(path).resize((side, side)).save(file := io.BytesIO(), "JPEG", quality=quality)
    return thumbnail(Image.open(file))


def growth(films: Mapping[str, bytes]) -> None:
    """Mirrored and turned films make eight times as many, none of which is a copy."""
    more = {}
    for (path, data), turn, mirror in product(films.items(), range(4), (False, True)):
        image = Image.frombytes("L", (SIDE, SIDE), data).rotate(90 * turn)
        more[f"{path} {turn} {mirror}"] = (ImageOps.mirror(image) if mirror else image).tobytes()
    for images in (films, more):
        start = time.process_time()
        find_copies(images)
        print(f"{len(images):,} images: {time.process_time() - start:.1f} s")


if __name__ == "__main__":
    main()
