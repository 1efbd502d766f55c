"""A comparison's reports: one HTML page with no script or outside request, and Markdown."""

import re
from collections.abc import Iterator

from repsnet.comparison import tables
from repsnet.comparison.plots import plots
from repsnet.comparison.results import Comparison
from repsnet.comparison.score_table import score_tables
from repsnet.comparison.summary import extent
from repsnet.comparison.tables import ResultTable
from repsnet.evaluation.html import environment

# What could start markup, a link or a block. An underscore between letters does nothing.
_MARKUP = re.compile(r"[\\`*\[\]<>|&~#$@]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.|^[-+](?= )")


def render_report(comparison: Comparison) -> str:
    template = environment("repsnet.comparison").get_template("comparison.html.jinja")
    return template.render(
        c=comparison,
        extent=extent(comparison),
        findings=[tables.ranking(comparison), *tables.effect_tables(comparison)],
        plots=list(plots(comparison)),
        scores=list(score_tables(comparison)),
        similarity_note=tables.similarity_note(comparison),
        matrices=list(tables.similarity_tables(comparison)),
        trials=tables.trials(comparison),
    )


def render_markdown(comparison: Comparison) -> str:
    return "\n\n".join(block for block in _blocks(comparison) if block) + "\n"


def _blocks(comparison: Comparison) -> Iterator[str]:
    yield f"# {_text(comparison.title)}"
    yield f"**Recommendation.** {_text(comparison.recommendation)}"
    yield _text(extent(comparison))
    yield "\n".join(f"- {_text(verdict)}" for verdict in comparison.verdicts)
    if comparison.warnings:
        yield "Before you quote these scores:"
        yield "\n".join(f"- {_text(warning)}" for warning in comparison.warnings)
    for table in (
        tables.ranking(comparison),
        *tables.effect_tables(comparison),
        *score_tables(comparison),
    ):
        yield from _table(table)
    if comparison.similarity:
        yield from ("## How alike the outputs are", tables.similarity_note(comparison))
        for table in tables.similarity_tables(comparison):
            yield from _table(table, "###")
    yield from _table(tables.trials(comparison))


def _table(table: ResultTable, level: str = "##") -> Iterator[str]:
    header, *rows = ([_text(cell) for cell in row] for row in table.plain())
    for row, source in zip(rows, table.rows, strict=True):
        if source.kind == "heading":
            row[0] = f"**{row[0]}**"
    yield from (f"{level} {_text(table.title)}", _text(table.note))
    yield "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))


def _text(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", " ".join(text.split()))
