"""A study with the patient's earlier one: the reply, steering, refusals and an evaluation."""

import json

import pytest

import repsnet
from repsnet.cli.main import main
from repsnet.data.dataset import Dataset
from repsnet.data.dicom_phantoms import write_dicom_follow_ups
from repsnet.data.ingest import ingest
from repsnet.data.phantom_follow_up import write_follow_up_phantoms
from repsnet.errors import RepsNetError
from repsnet.evaluation.rows import from_parquet
from repsnet.imaging.modality import mark_modality
from repsnet.inference.predictor import Predictor, StudyInput
from repsnet.inference.reading import NOT_COMPARED
from repsnet.storage.files import read_bytes

EFFUSION = "Pleural Effusion"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pairs")
    ingest(str(write_follow_up_phantoms(folder, 120, size=64)), str(folder / "dataset"))
    settings = ["model.findings.derive=true", "model.writer=composer", "train.select=bleu_4"]
    repsnet.train(
        "debug", folder / "dataset", folder / "run", [*settings, "train.epochs=1"], local=True
    )
    return folder


@pytest.fixture(scope="module")
def comparer(folder):
    return Predictor.load(folder / "run")


@pytest.fixture(scope="module")
def resolved(folder):
    """What a caller gives of a patient whose effusion has gone."""
    data, wanted = Dataset(folder / "dataset"), {"changed": "effusion", "change": "resolved"}
    study = next(one.study for one in data.cases() if wanted.items() <= one.study.metadata.items())
    today, earlier = (data.image(one.images[0].sha256) for one in (study, study.earlier.study))
    return {"images": [today], "earlier": [earlier], "earlier_report": study.earlier.report}


def changes(predictor, reply):
    """The plan's, which must be the text's."""
    findings = (one.finding for one in reply.answers if one.finding)
    planned = {one.name: one.change for one in findings if one.change}
    [text] = (one.answer for one in reply.answers if one.kind == "open")
    labeller = predictor.card.task.labeller
    assert labeller.changes(text) == planned and labeller.compares(text) == bool(planned)
    return planned


@pytest.mark.slow
def test_only_a_study_that_comes_with_an_earlier_one_is_compared(comparer, resolved):
    pair, alone = StudyInput(**resolved), StudyInput(resolved["images"])
    replies = comparer.answer_all([alone, pair, alone])
    assert [reply.compared for reply in replies] == [False, True, False]
    assert [changes(comparer, reply) for reply in replies] == [{}, {EFFUSION: "resolved"}, {}]


@pytest.mark.slow
def test_the_command_takes_an_earlier_study(folder, resolved, tmp_path, capsys):
    today, earlier = str(tmp_path / "today.png"), str(tmp_path / "earlier.png")
    resolved["images"][0].save(today)
    resolved["earlier"][0].save(earlier)
    command = ["predict", str(folder / "run"), today, "--earlier", earlier]
    for more in ([], ["--template", "model", "--json"]):
        with pytest.raises(SystemExit):
            main([*command, "--earlier-report", resolved["earlier_report"], *more])
    printed, brace, document = capsys.readouterr().out.partition("{")
    assert "absent, resolved" in printed and json.loads(brace + document)["compared"]


@pytest.mark.parametrize(
    ("given", "allowed"),
    [
        ("yes, worse", ["worse"]),
        ("possible, left, new", ["new"]),
        ("no", ["resolved"]),
        ("no, not compared", [None]),
        ("not assessed", [None]),
        ("yes", [None, "new", "worse", "better", "unchanged"]),
    ],
)
@pytest.mark.slow
def test_an_overruled_finding_leaves_no_contradiction(comparer, resolved, given, allowed):
    reply = comparer.answer(**resolved, given={EFFUSION: given})
    assert changes(comparer, reply).get(EFFUSION) in allowed
    assert not any("contradicts" in warning for warning in reply.warnings)


@pytest.mark.slow
def test_a_change_that_cannot_be_is_refused(comparer, resolved):
    with pytest.raises(RepsNetError, match="has read none"):
        comparer.answer(resolved["images"], given={EFFUSION: "yes, worse"})
    for given in ("yes, resolved", "no, worse", "yes, new, worse"):
        with pytest.raises(RepsNetError, match="is no answer"):
            comparer.answer(**resolved, given={EFFUSION: given})


@pytest.mark.slow
def test_an_earlier_study_of_another_modality_is_not_compared(folder, resolved):
    predictor, earlier = Predictor.load(folder / "run"), resolved["earlier"][0].copy()
    predictor.card.modalities = ["DX"]
    mark_modality(earlier, "MR")
    reply = predictor.answer(**resolved | {"earlier": earlier})
    assert f"{NOT_COMPARED}: this model was trained on no MR images." in reply.warnings
    assert not reply.compared and not changes(predictor, reply)
    with pytest.raises(RepsNetError, match="has read none"):
        predictor.answer(**resolved | {"earlier": earlier}, given={EFFUSION: "no, resolved"})


@pytest.mark.slow
def test_a_radiograph_is_not_compared_with_a_ct_though_the_model_knows_both(folder, resolved):
    predictor = Predictor.load(folder / "run")
    predictor.card.modalities = ["CT", "DX"]
    today, earlier = (resolved[name][0].copy() for name in ("images", "earlier"))
    mark_modality(today, "DX")
    mark_modality(earlier, "CT")
    reply = predictor.answer(today, earlier=earlier)
    assert f"{NOT_COMPARED}: it is CT, and this study is radiography." in reply.warnings
    assert not reply.compared and not changes(predictor, reply)
    mark_modality(earlier, "CR")
    assert predictor.answer(today, earlier=earlier).compared


@pytest.mark.slow
def test_an_evaluation_scores_the_change_beside_its_controls(folder, comparer, tmp_path):
    scores = repsnet.evaluate(folder / "run", folder / "dataset", output=tmp_path / "scores")
    rows, labeller = from_parquet(read_bytes(scores.predictions)), comparer.card.task.labeller
    pairs = [row for row in rows if row.study_id.endswith("-2")]
    right = [labeller.changes(row.text) == labeller.changes(row.reference) for row in pairs]
    assert scores.metrics["change_accuracy"] == pytest.approx(sum(right) / len(pairs))
    assert "change_accuracy" in scores.intervals
    assert scores.drafts.pairs == scores.drafts.compared == len(pairs) == len(rows) / 2
    assert any(labeller.compares(row.text) for row in pairs)
    assert scores.compares_with_earlier_study == 0
    assert all(row.controls["earlier_report"] == row.earlier_report for row in pairs)
    misled = [row for row in rows if row.controls["other_earlier"] != row.text]
    assert misled and all(row in pairs for row in misled)
    assert b"Change named right" in read_bytes(scores.report)
    assert b"Earlier report:" in read_bytes(scores.report)
    table = tmp_path / "copied.csv"
    table.write_text("id,text\n" + "".join(f'{row.id},"{row.reference}"\n' for row in rows))
    both = repsnet.compare([scores.output, f"truth={table}"], output=tmp_path / "both")
    assert sorted(one.score("test", "change_accuracy").value for one in both.systems) == [
        pytest.approx(scores.metrics["change_accuracy"]),
        1,
    ]


def test_a_model_that_cannot_compare_says_so_and_answers_as_without(model, pictures):
    reply = model.answer(pictures[0], earlier=pictures[1], earlier_report="A large effusion.")
    alone = model.answer(pictures[0])
    assert reply.answers == alone.answers and not reply.compared
    assert [one.partition(":")[0] for one in reply.warnings if one not in alone.warnings] == [
        NOT_COMPARED
    ]


def test_a_wrong_earlier_study_is_refused(model, tmp_path):
    before, today, stranger, _ = (one.files for one in write_dicom_follow_ups(tmp_path, 2, size=64))
    assert model.answer(today, earlier=before).answers
    for study, earlier, cause in (
        (today, stranger, "another patient's"),
        (today, today, "the study itself"),
        (before, today, "after the study"),
    ):
        with pytest.raises(RepsNetError, match=cause):
            model.answer(study, earlier=earlier)
    with pytest.raises(RepsNetError, match="for one study"):
        repsnet.predict(model.uri, folder=tmp_path, output=tmp_path / "all", earlier=before)
