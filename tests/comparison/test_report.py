import pytest

from repsnet.comparison.compare import compare_experiment
from repsnet.comparison.experiment import Experiment, Trial

MARKUP = '"><img src=missing.png><script>document.title="ran"</script>{{ 7 * 7 }}'


@pytest.mark.slow
def test_a_browser_shows_every_part_and_trial_and_fetches_nothing(trial, tmp_path, page):
    trials = [
        trial({MARKUP: name}, seed, skill, kind="open", size=20, seconds=100 * skill)
        for name, skill in ((MARKUP, 0.2), ("other", 0.8))
        for seed in range(2)
    ]
    trials.append(Trial(name="broken", choices={}, state="failed", cause=MARKUP))
    report = compare_experiment(Experiment(title=MARKUP, trials=trials), tmp_path / "out").report
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(f"file://{report}")
    assert page.title() == f"{MARKUP}: comparison"
    assert page.locator("script, img").count() == 0
    assert page.locator("h2, figcaption").all_inner_texts() == [
        "Ranking by ROUGE-L",
        "The effect of each choice on ROUGE-L",
        *("The systems side by side", "Validation against test: ROUGE-L", "Score against cost"),
        *("Edits", "Texts"),
        *("How alike the outputs are", "BLEU-4", "ROUGE-L", "CIDEr"),
        "Trials",
    ]
    listed = page.locator("section:has(h2:text-is('Trials')) tbody tr")
    assert listed.locator("th:visible").all_inner_texts() == [one.name for one in trials]
    assert MARKUP in listed.last.inner_text()
    worse, better = (page.locator(".point circle").nth(at).bounding_box() for at in (0, 1))
    assert worse["x"] < better["x"] and worse["y"] > better["y"]
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    assert [url for url in requests if not url.startswith("data:")] == [f"file://{report}"]
