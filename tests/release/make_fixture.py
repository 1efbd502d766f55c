"""Writes 759dc44.tar.xz: one of everything that the first release stores.

Run it with that commit's code: `PYTHONPATH=CHECKOUT python tests/release/make_fixture.py`.
"""

import json
import shutil
import tarfile
from contextlib import suppress
from pathlib import Path

import repsnet
from repsnet.data.dataset import Dataset
from repsnet.data.phantoms import write_phantoms
from repsnet.settings.load import load_settings, preset_names
from repsnet.sweeps.ledger import Ledger
from repsnet.training.run import train_local

ROOT = Path("/tmp/repsnet-release")  # runs record their paths, so these say nothing of a machine
# Unused weights then stay as they began, and the archive holds them once.
SMALL = ["train.weight_decay=0", "model.width=8", "model.classifier_width=8"]
GRID = "base: debug\ntrain: {epochs: 1, select: rouge_l}\nspace:\n  train.batch_size: [8, 4]\n"


class Interrupted(BaseException):
    pass


def interrupt(epoch=None):
    raise Interrupted


def settings(name, *overrides):
    places = [f"data={ROOT / 'dataset'}", f"output={ROOT / name}"]
    return load_settings("debug", [*places, *SMALL, *overrides])


def closed_answers(model):
    data, predictor = Dataset(ROOT / "dataset"), repsnet.load(ROOT / model)
    return [
        [one.question, one.answer, one.confidence]
        for case in data.cases("test")
        for one in predictor.answer(
            [data.image(image.sha256) for image in case.study.images], context=case.study.context
        ).answers
        if one.kind == "closed"
    ]


def half_a_sweep():
    ask = Ledger.ask
    Ledger.ask = lambda ledger: interrupt() if ledger.trials() else ask(ledger)
    (ROOT / "grid.yaml").write_text(GRID)
    with suppress(Interrupted):
        repsnet.sweep(ROOT / "grid.yaml", ROOT / "dataset", ROOT / "sweep", SMALL, local=True)


def anonymous(member):
    member.uid = member.gid = member.mtime = 0
    member.uname = member.gname = ""
    return member


def main():
    ROOT.mkdir()
    repsnet.ingest(write_phantoms(ROOT / "source", 21, size=32), ROOT / "dataset")
    shutil.rmtree(ROOT / "source")
    train_local(settings("derived", "model.findings.derive=true"))
    repsnet.index(ROOT / "derived", remove_studies="phantom-0-00000", shards=2)
    repsnet.evaluate(ROOT / "derived", ROOT / "dataset", output=ROOT / "evaluation")
    with suppress(Interrupted):
        train_local(settings("unfinished", "train.checkpoint_seconds=0"), on_epoch=interrupt)
    half_a_sweep()
    answers = {name: closed_answers(name) for name in ("derived", "sweep/trials/0000")}
    (ROOT / "answers.json").write_text(json.dumps(answers))
    presets = {
        name: load_settings(name, ["warm_start=model"]).model_dump(mode="json")
        for name in preset_names()
    }
    (ROOT / "presets.json").write_text(json.dumps(presets))
    with tarfile.open(Path(__file__).with_name("759dc44.tar.xz"), "w:xz") as archive:
        archive.add(ROOT, ".", filter=anonymous)
    shutil.rmtree(ROOT)


if __name__ == "__main__":
    main()
