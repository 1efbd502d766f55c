"""Commands that need no model."""

import io
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from repsnet import api
from repsnet.cli import options, output
from repsnet.errors import RepsNetError

if TYPE_CHECKING:
    from pydantic import BaseModel


def ingest(
    *,
    source: Annotated[
        list[str] | None,
        Argument(metavar="SOURCE", help="Tables, folders, a PACS's URL or a worklist's database."),
    ] = None,
    dataset: Annotated[str, Argument(metavar="DATASET", help="The folder to write.")],
    format: Annotated[
        str | None,
        Option(metavar="NAME", help="dicomweb for a PACS; others are detected."),
    ] = None,
    column: Annotated[
        list[str] | None, Option(metavar="ROLE=NAME", help="Say which column plays a role.")
    ] = None,
    keep: Annotated[
        list[str] | None, Option(metavar="COLUMN", help="Keep a column as metadata.")
    ] = None,
    field: Annotated[
        list[str] | None, Option(metavar="COLUMN", help="Make a closed question of a column.")
    ] = None,
    section: Annotated[
        list[str] | None, Option(metavar="NAME", help="Make an open question of a report section.")
    ] = None,
    headings: Annotated[
        bool, Option("--headings", help="Split each report at its headings.")
    ] = False,
    heading: Annotated[
        list[str] | None,
        Option(metavar="SECTION=HEADING", help="Name a heading, as in findings=Befund."),
    ] = None,
    encoding: Annotated[
        str | None, Option(metavar="NAME", help="Of text that is not UTF-8, such as cp1251.")
    ] = None,
    reports: Annotated[
        str | None, Option(metavar="PATH", help="DICOM studies' reports: a table, or HL7 files.")
    ] = None,
    since: options.Since = None,
    until: options.Until = None,
    modality: options.Modalities = None,
    pacs: Annotated[
        str | None, Option(metavar="URL", help="Where a worklist's images are fetched from.")
    ] = None,
    tag: Annotated[
        list[str] | None, Option(metavar="KEYWORD", help="Keep a DICOM tag as metadata.")
    ] = None,
    id_key: Annotated[str | None, Option(metavar="FILE", help="Hash ids under this key.")] = None,
    id_map: Annotated[
        str | None, Option(metavar="FILE.csv", help="Write the way back from the hashes.")
    ] = None,
    max_images: Annotated[
        int | None, Option(metavar="N", help="Sample a study, with its series, down to this many.")
    ] = None,
    where: Annotated[
        list[str] | None, Option(metavar="CONDITION", help='Keep only such rows, as in "age>=18".')
    ] = None,
    test_where: Annotated[
        list[str] | None, Option(metavar="CONDITION", help='The test split, as in "site=north".')
    ] = None,
    validation_where: Annotated[
        list[str] | None, Option(metavar="CONDITION", help="The validation split.")
    ] = None,
    dates: Annotated[
        str | None, Option(metavar="ORDER", help="day-first or month-first, for 01/02/2024.")
    ] = None,
    resplit: Annotated[bool, Option("--resplit", help="Ignore the source's splits.")] = False,
    validation_fraction: Annotated[
        float | None, Option(metavar="FRACTION", help="Size of a validation split that we cut.")
    ] = None,
    test_fraction: Annotated[
        float | None, Option(metavar="FRACTION", help="Size of a test split that we cut.")
    ] = None,
    train_only: Annotated[
        list[str] | None, Option(metavar="SOURCE", help="A further source, all of it for training.")
    ] = None,
    append: Annotated[
        bool, Option("--append", help="Add to the dataset; no patient changes split.")
    ] = False,
    own_flags: Annotated[
        bool, Option("--own-flags", help="Append without the dataset's cohort and columns.")
    ] = False,
    replace: Annotated[
        bool, Option("--replace", help="Appended images and answers replace the dataset's.")
    ] = False,
    skip_bad: Annotated[
        bool, Option("--skip-bad", help="Leave out rows that cannot be used, and list them.")
    ] = False,
    left_out: Annotated[
        str | None, Option(metavar="FILE.csv", help="List every faulty or unwanted row here.")
    ] = None,
    address: options.Spread = None,
    overwrite: options.Overwrite = False,
    json: options.Json = False,
) -> None:
    """Turn images and their text into a dataset.

    Flags that take a column, a section, a tag, a condition or a source can be repeated.
    """
    output.run(
        lambda: api.ingest(
            source or (),
            dataset,
            format=format,
            encoding=encoding,
            columns=_roles(column or []),
            keep=keep or (),
            fields=field or (),
            sections=section or (),
            headings=headings,
            heading_names=_headings(heading or []),
            max_images=max_images,
            reports=reports,
            since=since,
            until=until,
            modalities=modality or (),
            pacs=pacs,
            tags=tag or (),
            id_key=id_key,
            id_map=id_map,
            where=where or (),
            dates=dates,
            resplit=resplit,
            validation_fraction=validation_fraction,
            test_fraction=test_fraction,
            validation_where=validation_where or (),
            test_where=test_where or (),
            train_only=train_only or (),
            append=append,
            own_flags=own_flags,
            replace=replace,
            skip_bad=skip_bad,
            left_out=left_out,
            overwrite=overwrite,
            address=address,
        ),
        json,
    )


def _roles(pairs: list[str]) -> dict[str, str]:
    roles: dict[str, str] = {}
    for pair in pairs:
        role, _, name = pair.partition("=")
        if not role or not name:
            raise RepsNetError(f"--column {pair}: write ROLE=NAME, as in --column answer=Report.")
        if roles.setdefault(role, name) != name:
            raise RepsNetError(f"--column {pair}: {role} is already {roles[role]}. Give it once.")
    return roles


def _headings(pairs: list[str]) -> dict[str, str]:
    sections: dict[str, str] = {}
    for pair in pairs:
        section, equals, heading = pair.partition("=")
        if not equals:
            raise RepsNetError(f"--heading {pair}: write SECTION=HEADING, as in findings=Befund.")
        if sections.setdefault(heading, section) != section:
            raise RepsNetError(f"--heading {pair}: it is {sections[heading]} too. Give it once.")
    return sections


def inspect(
    uri: Annotated[str, Argument(metavar="URI", help="Any folder that repsnet wrote.")],
    json: options.Json = False,
) -> None:
    """Describe anything repsnet wrote; audit a dataset for leaks."""
    output.run(lambda: api.inspect(uri), json)


def preview(
    image: Annotated[
        str, Argument(metavar="IMAGE", help="A file, a video, or one study's folder or zip.")
    ],
    out: Annotated[str, Argument(metavar="OUT.png")],
    frame: Annotated[
        int | None, Option(metavar="N", help="Of several pictures, from 1; else the middle one.")
    ] = None,
    window: Annotated[
        str | None,
        Option(metavar="NAME", help="Of a CT, such as brain, lung or bone; else the file's own."),
    ] = None,
    overwrite: options.Overwrite = False,
    json: options.Json = False,
) -> None:
    """Write an image as the model will get it, before resizing."""
    output.run(lambda: _preview(image, out, frame, window, overwrite), json)


def _preview(
    image: str, out: str, frame: int | None, window: str | None, overwrite: bool
) -> "BaseModel":
    from repsnet.cli.views import Preview
    from repsnet.imaging.preview import preview_image
    from repsnet.imaging.windows import WINDOWS
    from repsnet.storage import files

    if not out.lower().endswith(".png"):
        raise RepsNetError(f"{out}: a preview is a PNG. Give a name that ends in .png.")
    named = next((name for name in WINDOWS if name == (window or "").lower()), None)
    if window and not named:
        raise RepsNetError(f"--window {window}: choose from {', '.join(WINDOWS)}.")
    shown, png = preview_image(image, frame, named), io.BytesIO()
    if files.exists(out) and not overwrite:
        raise RepsNetError(f"{out} exists. Choose another name, or pass --overwrite.")
    shown.image.save(png, "PNG")
    files.write_bytes(out, png.getvalue())
    return Preview(
        output=files.absolute(out),
        width=shown.image.width,
        height=shown.image.height,
        colour=shown.image.mode == "RGB",
        frame=shown.frame,
        frames=shown.frames,
        place=shown.place,
        warnings=list(shown.warnings),
    )


def score(
    predictions: Annotated[
        str, Argument(metavar="PREDICTIONS", help="A table with `id` and `text` columns.")
    ],
    references: Annotated[
        str, Argument(metavar="REFERENCES", help="A table with the same ids and the true texts.")
    ],
    vocabulary: options.Vocabulary = "auto",
    json: options.Json = False,
) -> None:
    """Score any system's texts against references."""
    output.run(lambda: api.score(predictions, references, vocabulary=vocabulary), json)
