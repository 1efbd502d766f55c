"""Seconds for BLEU, ROUGE-L and CIDEr on 10,000 pairs of IU X-Ray reports, beside pycocoevalcap."""

import json
import random
from pathlib import Path

from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.rouge.rouge import Rouge
from runs import parser, table
from timing import medians, peak_memory

from repsnet.metrics.corpus import Corpus, tokenise
from repsnet.metrics.statistic import values
from repsnet.metrics.text import overlap_statistics

PAIRS = 10_000


def ours(candidates: list[str], references: list[str]) -> dict[str, float]:
    return values(overlap_statistics(Corpus.of(candidates), Corpus.of(references)))


def theirs(candidates: list[str], references: list[str]) -> dict[str, float]:
    """On text that is tokenised already, which spares it its Java tokenizer."""
    sides = [{at: [text] for at, text in enumerate(side)} for side in (references, candidates)]
    bleu = Bleu(4).compute_score(*sides, verbose=0)[0]
    return {f"bleu_{n}": value for n, value in enumerate(bleu, start=1)} | {
        "rouge_l": Rouge().compute_score(*sides)[0],
        "cider": Cider().compute_score(*sides)[0],
    }


def main() -> None:
    command = parser(__doc__)
    command.add_argument("--repeats", type=int, default=3)
    arguments = command.parse_args()
    rows = json.loads(Path(arguments.source, "annotation.json").read_text())["train"]
    reports, draw = [" ".join(tokenise(row["report"])) for row in rows], random.Random(0)
    pairs, scores = [draw.choices(reports, k=PAIRS) for _ in range(2)], {}
    work = {
        "repsnet": lambda: scores.update(ours=ours(*pairs)),
        "pycocoevalcap": lambda: scores.update(theirs=theirs(*pairs)),
    }
    seconds = medians(work, arguments.repeats)
    table(
        ["", "seconds", "peak MiB"],
        (
            [name, f"{seconds[name]:.2f}", f"{peak_memory(run) / 2**20:.0f}"]
            for name, run in work.items()
        ),
    )
    gap = max(abs(scores["ours"][name] - value) for name, value in scores["theirs"].items())
    ratio = seconds["pycocoevalcap"] / seconds["repsnet"]
    print(f"{ratio:.1f} times as fast; the six scores differ by at most {gap:.0e}")


if __name__ == "__main__":
    main()
