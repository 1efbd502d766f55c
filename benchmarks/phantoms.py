"""Held-out phantoms: closed answers, and whether each report names the right finding and side."""

from pathlib import Path
from statistics import mean

import pyarrow.parquet as pq
from runs import drawn, parser, scored, table, trained

from repsnet.data.phantoms import read_report
from repsnet.evaluation.results import Evaluation
from repsnet.workflows.demo import PHANTOM_STUDIES

ARMS = {
    "prefix": [],
    "cross-attention": ["model.decoder.conditioning=cross-attention"],
}
HEADER = ["closed answers", "images shuffled", "best constant", "reports", "images shuffled"]


def percent_right(scores: Evaluation) -> list[str]:
    reports = [r for r in pq.read_table(scores.predictions).to_pylist() if r["kind"] == "open"]
    shares = [
        scores.metrics["accuracy"],
        scores.controls["shuffled"].metrics["accuracy"],
        scores.controls["constant"].metrics["accuracy"],
        *(
            mean(read_report(row[column]) == read_report(row["reference"]) for row in reports)
            for column in ("text", "control_shuffled")
        ),
    ]
    return [f"{100 * share:.1f}" for share in shares]


def main() -> None:
    work: Path = parser(__doc__, source=False).parse_args().work
    data = drawn(work, "phantoms", PHANTOM_STUDIES)
    runs = {name: trained("phantom", data, work / f"phantoms-{name}", ARMS[name]) for name in ARMS}
    table(["% right", *HEADER], ([n, *percent_right(scored(run, data))] for n, run in runs.items()))


if __name__ == "__main__":
    main()
