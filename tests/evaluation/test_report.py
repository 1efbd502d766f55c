import csv
from pathlib import Path

import pytest

from repsnet.data.ingest import ingest
from repsnet.data.phantoms import write_phantoms
from repsnet.evaluation.evaluate import evaluate
from repsnet.evaluation.html import chart
from repsnet.evaluation.report import text_pair
from repsnet.evaluation.rows import EvaluationRow
from repsnet.findings.selection import NO_VOCABULARY

MARKUP = '"><img src=missing.png><script>document.title="ran"</script>{{ 7 * 7 }}'


def test_marks_what_was_found_missed_and_invented_but_not_what_was_denied(chest):
    reference, draft = "A nodule. Opacity. Edema. No fracture.", "Opacity, no edema. A fracture"
    pair = text_pair(EvaluationRow("1", draft, reference, "open", "owner", "study"), chest)
    assert "".join(piece.text for piece in pair.reference) == reference
    assert "".join(piece.text for piece in pair.draft) == draft
    marks = [(piece.text, piece.mark) for piece in (*pair.reference, *pair.draft) if piece.mark]
    assert marks == [
        ("nodule", "missed"),
        ("Opacity", "found"),
        ("Edema", "missed"),
        ("Opacity", "found"),
        ("fracture", "invented"),
    ]
    assert (pair.missed, pair.invented) == (["Edema", "Lung Lesion"], ["Fracture"])


@pytest.mark.parametrize("points", [[(1, 0)], [(1, 2.5), (2, float("nan")), (30, -0.001)]])
def test_a_curve_stays_inside_its_axes(points):
    drawn = chart("Loss", "epoch", {"loss": points})
    for x, y in drawn.lines["loss"]:
        assert drawn.x_ticks[0].position <= x <= drawn.x_ticks[-1].position
        assert drawn.y_ticks[-1].position <= y <= drawn.y_ticks[0].position


@pytest.mark.slow
def test_in_a_browser_markup_stays_text_and_nothing_is_fetched(debug_run, tmp_path, page):
    write_phantoms(tmp_path, 4, size=64)
    report = f"Edema of the lungs. The heart is normal. {MARKUP}"
    images = sorted(tmp_path.rglob("*.png"))[:3]
    with (tmp_path / "marked.csv").open("w", newline="") as file:
        table = csv.writer(file)
        table.writerow(["image", "split", "kind", "question", "answer", "category"])
        for image, split in zip(images, ("train", "test", "test"), strict=True):
            name = image.relative_to(tmp_path)
            table.writerow([name, split, "closed", f"Seen? {MARKUP}", f"Yes {MARKUP}", MARKUP])
            table.writerow([name, split, "open", "Findings?", report, "text"])
    ingest(str(tmp_path / "marked.csv"), str(tmp_path / "dataset"))
    path = evaluate(debug_run, tmp_path / "dataset", output=tmp_path / "scores").report
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(f"file://{path}")
    text = page.inner_text("body")
    for shown in (f"Seen? {MARKUP}", report, "Synthetic", "as sensitive as the dataset"):
        assert shown in text
    first_page = page.inner_text("#summary")
    parts = ("beat its controls", "drafted as normal", "missed", "contradict", "saved", "at random")
    assert sorted(parts, key=first_page.index) == list(parts)
    assert page.locator("script").count() == 0
    assert page.locator(".pair p mark.missed").first.inner_text() == "Edema"
    assert page.evaluate("[...document.images].map(image => image.naturalWidth)") == [64] * 6
    assert [url for url in requests if not url.startswith("data:")] == [f"file://{path}"]


@pytest.mark.slow
def test_a_chest_model_on_other_reports_gets_a_page_with_nothing_about_chests(debug_run, tmp_path):
    write_phantoms(tmp_path, 4, size=64)
    images = sorted(tmp_path.rglob("*.png"))[:3]
    with (tmp_path / "knees.csv").open("w", newline="") as file:
        table = csv.writer(file)
        table.writerow(["image", "split", "kind", "question", "answer"])
        for image, split in zip(images, ("train", "test", "test"), strict=True):
            table.writerow([image.relative_to(tmp_path), split, "open", "Findings?", "Knee edema."])
    ingest(str(tmp_path / "knees.csv"), str(tmp_path / "dataset"))
    result = evaluate(debug_run, tmp_path / "dataset", output=tmp_path / "scores")
    assert (result.vocabulary, result.yes_no, result.warnings[-1]) == (None, [], NO_VOCABULARY)
    assert not [name for name in result.metrics if "findings" in name]
    page = Path(result.report).read_text()
    assert not [word for word in ("Findings F1", "<mark", "MeSH", '"chest"') if word in page]
