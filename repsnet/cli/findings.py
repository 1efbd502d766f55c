"""The commands on a findings vocabulary."""

import shlex
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option, Typer

from repsnet import api
from repsnet.api.findings import DEFAULT_FINDINGS
from repsnet.cli import options, output
from repsnet.cli.wrapping import warning_lines, wrapped

if TYPE_CHECKING:
    from repsnet.findings.labelling import FindingCount, Labels
    from repsnet.findings.suggest.draft import Suggestion

app = Typer(no_args_is_help=True, help="Draft a findings vocabulary, and check how it labels.")

Source = Annotated[
    str, Argument(metavar="SOURCE", help="A dataset, or a table with `id` and `text` columns.")
]


@app.command()
def suggest(
    source: Source,
    out: Annotated[str, Argument(metavar="OUT.yaml", help="The vocabulary to write.")],
    max_findings: Annotated[
        int, Option(metavar="N", help="Keep at most this many, the likeliest first.")
    ] = DEFAULT_FINDINGS,
    overwrite: options.Overwrite = False,
    json: options.Json = False,
) -> None:
    """Draft a vocabulary from your own reports."""
    output.run(
        lambda: api.suggest_findings(source, out, max_findings=max_findings, overwrite=overwrite),
        json,
        lambda suggestion: _suggestion_lines(suggestion, shlex.join([out, source])),
    )


@app.command()
def label(
    vocabulary: Annotated[
        str, Argument(metavar="VOCABULARY", help="A YAML file, or a shipped one: chest.")
    ],
    source: Source,
    json: options.Json = False,
) -> None:
    """Count the findings that reports state and deny. --json labels each report."""
    output.run(lambda: api.label_findings(vocabulary, source), json, _label_lines)


def _suggestion_lines(suggestion: "Suggestion", arguments: str) -> Iterator[str]:
    language = (suggestion.language or "unknown").capitalize()
    yield f"Reports: {suggestion.reports:,}. Language: {language}."
    yield from _finding_lines(suggestion.findings)
    yield from warning_lines(suggestion.warnings)
    yield f"Wrote {suggestion.output}. It is a draft: edit it, and check it with"
    yield f"  repsnet findings label {arguments}"


def _label_lines(labels: "Labels") -> Iterator[str]:
    stating = sum(bool(row.present) for row in labels.rows)
    yield f"Reports: {labels.reports:,}; with a finding: {stating:,}."
    yield from _finding_lines([one for one in labels.findings if one.present or one.absent])
    if unseen := [one.name for one in labels.findings if not (one.present or one.absent)]:
        yield wrapped("Never mentioned: ", ", ".join(unseen))
    if labels.unmatched:
        yield "\nFrequent sentences that nothing matched. Add any finding among them:"
        yield from (wrapped(f"{one.reports:>7,}  ", one.sentence) for one in labels.unmatched)
    yield from warning_lines(labels.warnings)


def _finding_lines(findings: "Sequence[FindingCount]") -> Iterator[str]:
    if findings:
        yield "\npresent  hedged  absent  finding"
    for one in findings:
        yield f"{one.present:>7,} {one.uncertain:>7,} {one.absent:>7,}  {one.name}"
        yield from (wrapped(" " * 27, example) for example in one.examples[:1])
    yield ""
