"""Commands that make or use a model."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Option

from repsnet import api
from repsnet.cli import options, output

if TYPE_CHECKING:
    from repsnet.inference.replies import Reply, Report


def train(
    preset: options.Preset,
    overrides: options.RunSettings = None,
    local: Annotated[
        bool, Option("--local", help="Run the same loop in this process, without Ray.")
    ] = False,
    address: options.Address = None,
    overwrite: options.Overwrite = False,
    json: options.Json = False,
) -> None:
    """Train, calibrate and index a model; run again, it resumes."""
    output.run(
        lambda: api.train(
            preset, overrides=overrides or (), local=local, overwrite=overwrite, address=address
        ),
        json,
    )


def import_model(
    model_id: Annotated[
        str, Argument(metavar="MODEL_ID", help="A Hugging Face id, a folder or an s3:// folder.")
    ],
    folder: Annotated[str, Argument(metavar="OUTPUT", help="Where to write the model.")],
    overrides: Annotated[
        list[str] | None, Argument(metavar="KEY=VALUE", help="Settings, such as images.size=512.")
    ] = None,
    preset: Annotated[
        str | None,
        Option(metavar="PRESET|FILE", help="Start from these settings, such as vlm-small's."),
    ] = None,
    data: Annotated[
        str | None,
        Option(metavar="DATASET", help="Take its answers, calibrate on it and index it."),
    ] = None,
    overwrite: options.Overwrite = False,
    json: options.Json = False,
) -> None:
    """Make a model of a pretrained vision-language model, untrained."""
    output.run(
        lambda: api.import_model(
            model_id, folder, overrides or (), preset=preset, data=data, overwrite=overwrite
        ),
        json,
    )


def evaluate(
    model: options.Model,
    dataset: options.Dataset,
    split: Annotated[str, Option(metavar="NAME", help="train, validation or test.")] = "test",
    by: Annotated[
        list[str] | None,
        Option(metavar="COLUMN", help="Also score each value of a column. Repeatable."),
    ] = None,
    folder: Annotated[
        str | None,
        Option("--output", metavar="FOLDER", help="Where to write the predictions and the report."),
    ] = None,
    address: options.Spread = None,
    overrides: options.Decoding = None,
    overwrite: options.Overwrite = False,
    json: options.Json = False,
) -> None:
    """Score a model with intervals and controls, and write a report."""
    output.run(
        lambda: api.evaluate(
            model,
            dataset,
            split=split,
            by=by or (),
            output=folder,
            overwrite=overwrite,
            overrides=overrides or (),
            address=address,
        ),
        json,
    )


def predict(
    model: options.Model,
    images: Annotated[
        list[str] | None,
        Argument(metavar="IMAGE", help="One study: its images, a folder, a zip or a video."),
    ] = None,
    questions: Annotated[
        list[str] | None,
        Option("--question", "-q", metavar="TEXT", help="Repeatable; the model's own by default."),
    ] = None,
    context: Annotated[
        str | None, Option(metavar="TEXT", help="What is known already, such as the indication.")
    ] = None,
    kind: Annotated[
        Literal["closed", "open"] | None,
        Option(help="Choose among known answers (closed), or write text (open)."),
    ] = None,
    template: Annotated[
        str | None,
        Option(metavar="NAME|FILE", help="Fill in a report: chest-xray, model or a YAML file."),
    ] = None,
    given: Annotated[
        list[str] | None,
        Option(
            metavar="QUESTION=ANSWER", help="Fix a closed answer; the text follows. Repeatable."
        ),
    ] = None,
    earlier: Annotated[
        list[str] | None,
        Option(metavar="IMAGE", help="The patient's earlier study, to compare with. Repeatable."),
    ] = None,
    earlier_report: Annotated[
        str | None, Option(metavar="TEXT", help="The report of the earlier study.")
    ] = None,
    heatmaps: Annotated[
        bool, Option("--heatmaps", help="Add a heatmap to each answer and each sentence.")
    ] = False,
    overlays: Annotated[
        str | None, Option(metavar="FOLDER", help="Also draw the heatmaps there, as PNG files.")
    ] = None,
    dataset: Annotated[
        str | None, Option(metavar="FOLDER", help="Answer a dataset's questions, on Ray, instead.")
    ] = None,
    split: Annotated[
        str | None, Option(metavar="NAME", help="With --dataset: its split; test by default.")
    ] = None,
    folder: Annotated[
        str | None,
        Option(
            "--folder", metavar="FOLDER", help="Answer about each study in it, on Ray, instead."
        ),
    ] = None,
    pacs: Annotated[
        str | None, Option(metavar="URL", help="Answer about its unreported studies instead.")
    ] = None,
    since: options.Since = None,
    until: options.Until = None,
    modality: options.Modalities = None,
    target: Annotated[
        str | None, Option("--output", metavar="FOLDER", help="For a batch: where to write.")
    ] = None,
    formats: Annotated[
        list[str] | None,
        Option(
            "--format",
            metavar="csv|imageclef|imageclef-csv",
            help="For a batch: write this too, beside the Parquet. Repeatable.",
        ),
    ] = None,
    address: options.Address = None,
    overrides: options.Decoding = None,
    overwrite: options.Overwrite = False,
    json: options.Json = False,
) -> None:
    """Answer questions about one study, or about a whole dataset, folder or PACS query."""
    output.run(
        # Both forms' arguments go in, and the function says which of them do not belong together.
        lambda: api.predict(  # type: ignore[call-overload, misc]
            model,
            images or (),
            questions or (),
            context=context,
            kind=kind,
            template=template,
            given=given or (),
            earlier=earlier or (),
            earlier_report=earlier_report,
            heatmaps=heatmaps,
            overlays=overlays,
            dataset=dataset,
            split=split,
            folder=folder,
            pacs=pacs,
            since=since,
            until=until,
            modalities=modality or (),
            output=target,
            formats=formats or (),
            overwrite=overwrite,
            address=address,
            overrides=overrides or (),
        ),
        json,
        _study_lines if images else None,
    )


def _study_lines(reply: "Reply | Report") -> Iterator[str]:
    from repsnet.cli.reply_views import reply_lines, report_lines
    from repsnet.inference.replies import Reply

    return reply_lines(reply, {}) if isinstance(reply, Reply) else report_lines(reply)
