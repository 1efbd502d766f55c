"""Jobs on a findings vocabulary: draft one, and see how it labels reports."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from repsnet.api.arguments import Uri
from repsnet.errors import RepsNetError

if TYPE_CHECKING:
    from repsnet.findings.labelling import Labels
    from repsnet.findings.suggest.draft import Suggestion

DEFAULT_FINDINGS, MOST_FINDINGS = 30, 500


def label_findings(vocabulary: Uri, source: Uri) -> Labels:
    """Label a dataset's open answers, or a table with `id` and `text` columns."""
    from repsnet.evaluation.tables import read_reports
    from repsnet.findings.labelling import label_reports
    from repsnet.findings.vocabulary import load_vocabulary

    loaded = load_vocabulary(vocabulary)
    reports, notes = read_reports(source)
    labels = label_reports(loaded, reports)
    labels.warnings += notes
    return labels


def suggest_findings(
    source: Uri, output: Uri, *, max_findings: int = DEFAULT_FINDINGS, overwrite: bool = False
) -> Suggestion:
    """Draft a vocabulary from a table of reports, or from a dataset without its test split."""
    from repsnet.evaluation.tables import read_reports
    from repsnet.findings.suggest.draft import suggest
    from repsnet.storage import files

    name = os.fspath(output)
    if not name.lower().endswith((".yaml", ".yml")):
        raise RepsNetError(f"{name}: a vocabulary is YAML. Give a name that ends in .yaml.")
    if not 1 <= max_findings <= MOST_FINDINGS:
        raise RepsNetError(f"--max-findings {max_findings}: choose from 1 to {MOST_FINDINGS}.")
    taken = RepsNetError(f"{name} exists. Choose another name, or pass --overwrite.")
    if files.exists(output) and not overwrite:
        raise taken
    reports, notes = read_reports(source, "train", "validation")
    suggestion, text = suggest(reports, files.absolute(output), max_findings)
    if overwrite:
        files.write_bytes(output, text.encode())
    elif not files.write_if(output, text.encode(), None):
        raise taken
    suggestion.warnings += notes
    return suggestion
