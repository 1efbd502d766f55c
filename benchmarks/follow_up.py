"""Held-out phantom pairs: whether a draft names the change, and what that depends on.

A draft is right if the labeller reads in it just the true finding's true change, or no change for a
patient who stays normal. Choose with `--split validation`, and score the test split once.
"""

import csv
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

import pyarrow.parquet as pq
from runs import dataset, parser, scored, table, trained
from scipy.stats import binomtest

import repsnet
from repsnet.data.phantom_follow_up import write_follow_up_phantoms
from repsnet.findings.labeller import labeller_for
from repsnet.findings.vocabulary import load_vocabulary

PATIENTS = 1176  # 840 to train on, and 168 each for validation and the test
WRITERS = {
    "composer": ("phantom-follow-up", []),
    "decoder": ("report-tuned", ["train.epochs=1", "decoding.beams=1"]),
}
CHEST = labeller_for(load_vocabulary("chest"))
# Apart from the vocabulary, which the check itself goes by.
COMPARES = re.compile(
    r"\b(new|prior|before|since|interval|longer|stable|unchanged|worse|smaller|larger"
    r"|resol\w+|improv\w+|increas\w+|decreas\w+|enlarging)\b",
    re.IGNORECASE,
)
Row = dict[str, str]
Changes = frozenset[tuple[str, str]]


def truth(row: Row) -> Changes:
    findings = CHEST.present(row["metadata.changed"])
    return frozenset((finding, row["metadata.change"]) for finding in findings)


def read(text: str) -> Changes:
    return frozenset(CHEST.changes(text).items())


def constant(train: Sequence[Row], rows: Sequence[Row], by: Sequence[str]) -> list[Changes]:
    """The commonest training answer among the studies that agree on these columns."""
    counts: defaultdict[tuple[str, ...], Counter[Changes]] = defaultdict(Counter)
    for row in train:
        counts[tuple(row[name] for name in by)][truth(row)] += 1
    return [counts[tuple(row[name] for name in by)].most_common(1)[0][0] for row in rows]


def drafts(
    model: repsnet.Predictor, folder: Path, pairs: Sequence[tuple[Row, Row]], given: str
) -> Iterator[str]:
    for earlier, today in pairs:
        reply = model.answer(
            folder / today["image"],
            today["question"],
            earlier=folder / earlier["image"] if given == "images" else None,
            earlier_report=earlier["answer"] if given == "report" else None,
        )
        yield reply.answers[0].answer


def percent(right: Sequence[bool]) -> str:
    low, high = binomtest(sum(right), len(right)).proportion_ci(method="wilson")
    return f"{100 * sum(right) / len(right):.1f} ({100 * low:.1f} to {100 * high:.1f})"


def main() -> None:
    arguments = parser(__doc__, source=False)
    arguments.add_argument("--writer", choices=WRITERS, default="composer")
    arguments.add_argument("--split", choices=["validation", "test"], default="test")
    chosen = arguments.parse_args()
    folder = chosen.work / "follow-up-files"
    if not (source := folder / "follow-up.csv").exists():
        write_follow_up_phantoms(folder, PATIENTS)
    data, (preset, overrides) = (
        dataset(source, chosen.work / "data/follow-up"),
        WRITERS[chosen.writer],
    )
    run = trained(preset, data, chosen.work / f"follow-up-{chosen.writer}", overrides)

    with source.open(newline="", encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    train = [row for row in rows[1::2] if row["split"] == "train"]
    pairs = [
        one for one in zip(rows[::2], rows[1::2], strict=True) if one[1]["split"] == chosen.split
    ]
    todays = [today for _, today in pairs]
    predictions = pq.read_table(scored(run, data, split=chosen.split).predictions).to_pylist()
    by_study = {row["study_id"]: row for row in predictions}
    model = repsnet.load(run)

    def column(name: str) -> list[str]:
        return [by_study[row["study_id"]][name] for row in todays]

    texts = {
        "the earlier images and report": column("text"),
        "the earlier images alone": list(drafts(model, folder, pairs, "images")),
        "the earlier report alone": list(drafts(model, folder, pairs, "report")),
        "no earlier study": list(drafts(model, folder, pairs, "nothing")),
        "another patient's earlier study": column("control_other_earlier"),
        "a copy of the earlier report": column("control_earlier_report"),
    }
    said = {name: list(map(read, own)) for name, own in texts.items()}
    said["the best constant"] = constant(train, todays, [])
    said["the best constant for today's true finding"] = constant(
        train, todays, ["metadata.finding"]
    )
    true = list(map(truth, todays))
    table(
        [
            f"{len(pairs)} pairs, from",
            "% right",
            "% right, of those that changed",
            "wrong",
            "compare",
        ],
        (
            [
                name,
                percent([one == wanted for one, wanted in zip(own, true, strict=True)]),
                percent([one == wanted for one, wanted in zip(own, true, strict=True) if wanted]),
                str(sum(not one <= wanted for one, wanted in zip(own, true, strict=True))),
                str(sum(bool(COMPARES.search(text)) for text in texts[name]))
                if name in texts
                else "",
            ]
            for name, own in said.items()
        ),
    )
    outcomes = Counter(
        (row["metadata.change"], "+".join(sorted(change for _, change in own)) or "none")
        for row, own in zip(todays, said["the earlier images and report"], strict=True)
    )
    table(["true", "drafted", "pairs"], ([*pair, str(n)] for pair, n in sorted(outcomes.items())))
    firsts = [by_study[earlier["study_id"]]["text"] for earlier, _ in pairs]
    print(
        f"{sum(bool(COMPARES.search(one)) for one in firsts)} of {len(firsts)} earlier ones compare"
    )


if __name__ == "__main__":
    main()
