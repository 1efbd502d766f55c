"""Arguments that several commands share."""

from typing import Annotated

from typer import Argument, Option

Model = Annotated[str, Argument(metavar="MODEL", help="A model folder, or a run folder.")]
Dataset = Annotated[str, Argument(metavar="DATASET", help="A dataset folder.")]
Json = Annotated[bool, Option("--json", help="Print the result as one JSON document.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace a finished result.")]
Address = Annotated[
    str | None, Option(metavar="HOST:PORT", help="A Ray cluster to join, instead of starting one.")
]
Spread = Annotated[
    str | None,
    Option("--address", metavar="HOST:PORT", help="A Ray cluster to spread the work over."),
]
Decoding = Annotated[
    list[str] | None,
    Option("--set", metavar="decoding.KEY=VALUE", help="Change a decoding setting. Repeatable."),
]
Vocabulary = Annotated[
    str,
    Option(
        metavar="auto|chest|FILE|null",
        help="The findings vocabulary. `auto` takes a shipped one only if it fits the references.",
    ),
]
Preset = Annotated[str, Argument(metavar="PRESET|FILE", help="A preset, or a YAML file.")]
RunSettings = Annotated[
    list[str] | None,
    Argument(metavar="KEY=VALUE", help="data=DATASET output=RUN, and any other setting."),
]
Since = Annotated[str | None, Option(metavar="DATE", help="A PACS's studies from this day on.")]
Until = Annotated[str | None, Option(metavar="DATE", help="A PACS's studies up to this day.")]
Modalities = Annotated[
    list[str] | None, Option(metavar="CODE", help="A PACS's studies of this modality. Repeatable.")
]
