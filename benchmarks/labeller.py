"""How well the labeller agrees with IU X-Ray's MeSH codes, on reports not used for its rules.

    python benchmarks/labeller.py IU_XRAY

IU_XRAY holds indiana_reports.csv and R2Gen's annotation.json. The rules were written on R2Gen's
training split, so this scores its validation and test splits. Do not tune the rules on them.
"""

import argparse
import csv
import json
from pathlib import Path

from repsnet.findings.labeller import labeller_for
from repsnet.findings.vocabulary import load_vocabulary
from repsnet.metrics.findings import findings_statistics, per_finding
from repsnet.metrics.jackknife import Jackknife, intervals
from repsnet.metrics.mesh import coded_findings


def held_out_reports(folder: Path) -> list[dict[str, str]]:
    splits = json.loads((folder / "annotation.json").read_text(encoding="utf-8"))
    studies = {row["id"].partition("_")[0] for row in splits["val"] + splits["test"]}
    with (folder / "indiana_reports.csv").open(encoding="utf-8", newline="") as file:
        return [row for row in csv.DictReader(file) if f"CXR{row['uid']}" in studies]


def print_agreement(reports: list[dict[str, str]], sections: tuple[str, ...]) -> None:
    chest = load_vocabulary("chest")
    present = labeller_for(chest).present
    labelled = [present("\n\n".join(row[name] for name in sections)) for row in reports]
    coded = [coded_findings(row["MeSH"]) for row in reports]
    print(f"\n{len(reports)} reports, {' and '.join(sections)}\n")
    print("| finding | coded | precision | recall | F1 |\n|---|---|---|---|---|")
    for one in per_finding(labelled, coded, chest):
        rates = (
            "" if rate is None else f"{rate:.2f}" for rate in (one.precision, one.recall, one.f1)
        )
        print(f"| {one.finding} | {one.support} | {' | '.join(rates)} |")
    jackknife = Jackknife([row["uid"] for row in reports])
    scores = jackknife.scores(findings_statistics(labelled, coded, chest))
    for name, (low, high) in intervals(scores).items():
        print(f"\n{name}: {scores[name].value:.3f} ({low:.3f} to {high:.3f})")


def main() -> None:
    parser = argparse.ArgumentParser(description="Measure the labeller against the MeSH codes.")
    parser.add_argument("folder", type=Path, metavar="IU_XRAY")
    reports = held_out_reports(parser.parse_args().folder)
    print_agreement(reports, ("findings", "impression"))
    print_agreement(reports, ("findings",))  # what a model is trained to write


if __name__ == "__main__":
    main()
