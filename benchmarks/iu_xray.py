"""Both writers on IU X-Ray beside their controls, a reader who steers, and RepsNet's Table 4."""

from itertools import pairwise
from pathlib import Path

from runs import dataset, parser, ranged, scored, table, trained
from seeds import System, gap, over_seeds, show_means

from repsnet.data.dataset import Dataset
from repsnet.evaluation.results import Scores
from repsnet.evaluation.score import score
from repsnet.inference.predictor import Predictor
from repsnet.storage.files import write_csv
from repsnet.training.run import read_result

OVERLAP = ("bleu_4", "rouge_l", "cider")
FINDINGS = ("findings_f1_micro", "findings_f1_five", "findings_f1_all", "coded_findings_f1_micro")
READER = ("word_edits",)
SENTENCE = tuple(f"sentence_bleu_{n}" for n in range(1, 5))
WRITERS = ("report-small", "report-tuned")  # the composer, and the decoder

# The paper's model has no plan and no check, and reads no context. The schedule is shortened.
PAPER = [
    *("model.findings.derive=false", "model.findings.lead=false", "model.context=false"),
    *("text.clean_reports=false", "decoding.check=false"),
    *("model.writer=decoder", "model.decoder.layers=2", "train.epochs=8"),
    "train.select=findings_f1_micro",  # by word overlap, the first epoch's one template would win
    *("decoding.beams=1", "decoding.min_tokens=36"),
]
ABLATION = {
    "visual": ["model.contrast.weight=0", "model.prior.neighbours=0"],
    "contrast": ["model.prior.neighbours=0"],
    "prior": ["model.prior.neighbours=1"],
    "true-report": ["model.prior.neighbours=1", "model.prior.source=own", "model.prior.dropout=0"],
}


def show(systems: dict[str, Scores], names: tuple[str, ...]) -> None:
    table(
        ["", *names, "distinct"],
        (
            [
                label,
                *(ranged(one.metrics[n], one.intervals[n]) for n in names),
                str(one.distinct_outputs),
            ]
            for label, one in systems.items()
        ),
    )


def ablation(data: str, work: Path) -> None:
    scores = {
        name: scored(trained("report-small", data, work / f"iu-xray-{name}", PAPER + arm), data)
        for name, arm in ABLATION.items()
    }
    show(scores, OVERLAP + FINDINGS[:1])
    show(scores, SENTENCE)
    systems = {name: over_seeds([one])[0] for name, one in scores.items()}
    for before, after in pairwise(systems):
        for metric in ("sentence_bleu_1", "sentence_bleu_4", "bleu_4", "cider"):
            print(
                f"{after} minus {before}, {metric}: {gap(systems[after], systems[before], metric)}"
            )


def writer(preset: str, data: str, work: Path, seeds: int, split: str, encoder: str = "") -> System:
    name = "-".join(["iu-xray", preset, *encoder.split("/")[1:]])
    overrides = [f"model.vision.backbone={encoder}"] if encoder else []
    runs = [
        trained(preset, data, work / f"{name}-{seed}", [f"seed={seed}", *overrides])
        for seed in range(seeds)
    ]
    scores = {run.name: scored(run, data, split=split) for run in runs}
    show(scores, OVERLAP + FINDINGS)
    model, controls = over_seeds(list(scores.values()))
    show_means({preset: model, **controls}, OVERLAP + FINDINGS + READER)
    for name in ("constant", "retrieval", "shuffled"):
        for metric in FINDINGS + READER:
            print(f"{preset} minus {name}, {metric}: {gap(model, controls[name], metric)}")
    for run, one in zip(runs, scores.values(), strict=True):
        print(f"{run.name}: {read_result(str(run)).seconds:.0f} s; {one.drafts}")
    return model


def steered(run: Path, data: str, split: str) -> None:
    """A reader who gives every finding as the reference has it, without side or size."""
    model, studies = Predictor.load(run), Dataset(data)
    labeller = model.card.task.labeller
    plain, given = [], []
    for case in studies.cases(split):
        [example] = case.examples
        present = labeller.present(example.answer)
        truth = {name: "yes" if name in present else "no" for name in labeller.vocabulary.names}
        images = [studies.image(image.sha256) for image in case.study.images]
        reply = model.answer(images, example.question, context=case.study.context, given=truth)
        given.append((example.id, reply.answers[0].answer))
        plain.append((example.id, example.answer, "open", case.study.metadata.get("mesh", "")))
    write_csv(run / "given.csv", ["id", "text"], given)
    write_csv(run / "references.csv", ["id", "text", "kind", "mesh"], plain)
    scores = score(run / "given.csv", run / "references.csv")
    show({"true findings given": scores}, OVERLAP + FINDINGS + READER)
    print(f"edits saved: {ranged(scores.edits_saved.value, scores.edits_saved.interval)}")
    print(scores.drafts)


def main() -> None:
    options = parser(__doc__)
    options.add_argument("study", choices=[*WRITERS, "given", "ablation"], nargs="+")
    options.add_argument("--split", default="test", help="choose on validation")
    options.add_argument("--seeds", type=int, default=3)
    options.add_argument("--encoder", default="", help="a vision backbone in place of the preset's")
    arguments = options.parse_args()
    work, split = arguments.work, arguments.split
    data = dataset(arguments.source, work / "data" / "iu-xray")
    presets = [preset for preset in WRITERS if preset in arguments.study]
    systems = [
        writer(preset, data, work, arguments.seeds, split, arguments.encoder) for preset in presets
    ]
    for metric in OVERLAP + FINDINGS[:1] + READER if systems[1:] else ():
        print(f"{' minus '.join(presets)}, {metric}: {gap(*systems, metric)}")
    if "given" in arguments.study:
        steered(trained(WRITERS[0], data, work / f"iu-xray-{WRITERS[0]}-0"), data, split)
    if "ablation" in arguments.study:
        ablation(data, work)


if __name__ == "__main__":
    main()
