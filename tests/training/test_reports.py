"""What a model learns from reports of other languages and organs, and what it must not repeat."""

import csv
from pathlib import Path

import pytest

from repsnet.data.dataset import Dataset
from repsnet.data.ingest import ingest
from repsnet.data.phantoms import write_phantoms
from repsnet.errors import RepsNetError
from repsnet.evaluation.evaluate import evaluate
from repsnet.inference.predictor import Predictor
from repsnet.settings.load import load_settings
from repsnet.text.sentences import split_sentences
from repsnet.training.run import train_local

GERMAN = Path(__file__).parents[1] / "findings" / "german.yaml"
PLANNED = ["model.findings.derive=true", "model.writer=composer", "train.select=bleu_4"]
LEARNS = ["train.epochs=12", "train.batch_size=4", "train.select=rouge_l"]
PLANTED = "Seen for Hildegard Brennecke on 14 March 2021, record 4471123."


def reworded(folder, text_of, studies=42, size=64):
    """Phantoms with one report each: `text_of` the row and its number."""
    table = write_phantoms(folder / "source", studies, size=size)
    with table.open(newline="") as file:
        rows = [row for row in csv.DictReader(file) if row["kind"] == "open"]
    with table.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(row | {"answer": text_of(row, at)} for at, row in enumerate(rows))
    ingest(str(table), str(folder / "dataset"))
    return Dataset(folder / "dataset")


def trained(data, *overrides, preset="debug"):
    paths = [f"data={data.uri}", f"output={data.uri}-run"]
    return train_local(load_settings(preset, [*paths, *overrides]))


def drafts(model, data):
    return [one.answers[-1] for one in model.answer_cases(data, data.cases("test"))]


def german(row, at):
    effusion = (
        "Pleuraerguss links." if row["metadata.finding"] == "effusion" else "Kein Pleuraerguss."
    )
    return f"Herz normal groß. {effusion} Kein Pneumothorax."


def colonoscopy(row, at):
    if row["metadata.finding"] == "effusion":
        return "An ulcerated mass narrows the sigmoid colon. Biopsies were taken from its edge."
    return "The colon is normal."


def test_no_chest_findings_are_derived_or_scored_from_german_reports(tmp_path):
    data = reworded(tmp_path, german)
    result = trained(data, *PLANNED, "train.epochs=1")
    assert any("findings suggest" in warning for warning in result.warnings)
    assert [field.kind for field in Predictor.load(result.run).card.task.fields] == ["open"]
    scores = [*result.validation, *evaluate(result.run, data.uri).metrics]
    assert not [name for name in scores if "findings" in name]
    with pytest.raises(RepsNetError, match="no vocabulary is named or fits"):
        trained(reworded(tmp_path / "again", german, 7), "train.select=findings_f1_micro")


def test_a_teams_own_vocabulary_plans_its_reports_and_travels_with_the_model(tmp_path):
    data, file = reworded(tmp_path, german), tmp_path / "unser.yaml"
    file.write_bytes(GERMAN.read_bytes())
    overrides = [*PLANNED[1:], f"model.findings.vocabulary={file}", "train.epochs=1"]
    run = trained(data, *overrides).run
    file.write_text("findings: [Erguss]")
    with pytest.raises(RepsNetError, match="vocabulary has changed"):
        trained(data, *overrides)
    file.unlink()
    model = Predictor.load(run)
    assert model.card.settings.model.findings.vocabulary == model.card.task.vocabulary.name
    image = data.image(next(data.cases("test")).study.images[0].sha256)
    text = model.answer(image, given={"Pneumothorax": "yes"}).answers[-1].answer
    assert (
        "Pneumothorax" in text and "Kein Pneumothorax" not in text and "Herz normal groß." in text
    )


@pytest.mark.slow
@pytest.mark.parametrize("text_of", [german, colonoscopy])
def test_report_small_asks_no_chest_question_and_pads_nothing(tmp_path, text_of):
    data = reworded(tmp_path, text_of, 70)
    model = Predictor.load(trained(data, preset="report-small").run)
    assert [field.kind for field in model.card.task.fields] == ["open"]
    written = {row.answer for case in data.cases("train") for row in case.examples}
    for draft in drafts(model, data):
        sentences = set(split_sentences(draft.answer))
        assert sentences and any(sentences <= set(split_sentences(text)) for text in written)


@pytest.mark.parametrize("every", [4, 1000], ids=["in a quarter", "in one"])
@pytest.mark.parametrize(
    "writer", [PLANNED, pytest.param(LEARNS, marks=pytest.mark.slow)], ids=["composer", "decoder"]
)
def test_planted_identifiers_reach_no_draft_and_no_retrieved_case(tmp_path, writer, every):
    data = reworded(tmp_path, lambda row, at: f"{PLANTED * (at % every == 0)} {row['answer']}")
    model = Predictor.load(trained(data, *writer).run)
    assert any("Brennecke" in entry.answer for entry in model.index.entries)
    image = data.image(next(data.cases("train")).study.images[0].sha256)
    cases = model.similar(image, count=50).cases
    assert len(cases) == len({entry.answer for entry in model.index.entries})
    shown = " ".join(
        one.model_dump_json(include={"answer"}) for one in (*drafts(model, data), *cases)
    )
    shown += model.card.task.model_dump_json(exclude={"vocabulary", "tokens"})
    assert not [
        part for part in ("hildegard", "brennecke", "march", "4471123") if part in shown.lower()
    ]


def test_a_reader_is_told_first_of_a_model_that_failed_its_controls(
    phantom_dataset, debug_settings
):
    blind = Predictor.load(train_local(debug_settings("model.blind=true", "train.epochs=1")).run)
    data = Dataset(phantom_dataset)
    reply = blind.answer(data.image(next(data.cases("test")).study.images[0].sha256))
    assert "no better than" in reply.warnings[0]
