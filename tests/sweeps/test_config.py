from pathlib import Path

import numpy as np
import pytest
import yaml

from repsnet.errors import RepsNetError
from repsnet.settings.load import load_settings
from repsnet.sweeps.config import load_sweep, sweep_names
from repsnet.sweeps.objective import check_comparable, choose_objective

FORMATTINGS = {"text.formatting": ["none", "stemmed"]}
TPE = ("sweep.search=tpe", "sweep.trials=3")


def test_an_option_can_name_its_own_base_beside_the_sweep_file(sweep_config, tmp_path):
    (tmp_path / "mine.yaml").write_text("base: vlm-debug\ntrain: {epochs: 7, batch_size: 3}")
    options = {"plain": {}, "mine": {"base": "mine.yaml", "train.batch_size": 5}}
    plain, mine = sweep_config({"model": {"options": options}}, "seed=4").boundary_settings
    assert (plain.model.family, mine.model.family) == ("repsnet", "vlm")
    assert (mine.train.epochs, mine.train.batch_size, mine.seed) == (7, 5, 4)
    with pytest.raises(RepsNetError, match="cannot be a range"):
        sweep_config({"base": {"low": 1, "high": 2}})


def test_a_conditional_choice_multiplies_only_the_cells_that_it_applies_to(sweep_config):
    found = sweep_config(
        {
            "model": {"prior": {"neighbours": [0, 1]}},
            "model.prior.source": {
                "values": ["retrieved", "own"],
                "when": {"model.prior.neighbours": 1},
            },
        },
        "sweep.seeds=2",
        "seed=7",
    )
    priors = [settings.model.prior for settings in found.boundary_settings]
    assert [(p.neighbours, p.source) for p in priors] == [
        (0, "retrieved"),
        (1, "retrieved"),
        (1, "own"),
    ]
    assert found.boundary_points[0] == {"model.prior.neighbours": 0}
    assert [seed for _, seed in found.cells] == [7, 7, 7, 8, 8, 8]


def test_the_command_line_narrows_adds_and_removes_choices():
    changes = ["space.encoder=resnet", "space.decoder=[]", "space.train.learning_rate=[1e-3,1e-4]"]
    found = load_sweep("imageclef-2021-small", [*changes, "space.text.formatting=[lower]"])
    assert [list(point.values()) for point in found.boundary_points] == [
        ["resnet", "lower", 1e-3],
        ["resnet", "lower", 1e-4],
    ]


def test_dicts_give_the_sweep_that_a_file_and_texts_give(sweep_file):
    file = sweep_file(FORMATTINGS | {"model.width": [8, 16]})
    texts = [*TPE, "output=runs/a", "train.clip=null", "train.select=cider,rouge_l", "name=mine"]
    texts += ["space.model.width=[]", "space.train.epochs=[1,2]"]
    texts += ["space.model.dropout={low: 0, high: 0.5}"]
    changes = {
        "sweep": {"search": "tpe", "trials": 3},
        "output": Path("runs/a"),
        "train": {"clip": None, "select": ["cider", "rouge_l"]},
        "name": "mine",
        "space": {"model.width": [], "train": {"epochs": np.arange(1, 3)}},
        "space.model.dropout": {"low": 0, "high": 0.5},
    }
    expected = load_sweep(file, texts)
    assert load_sweep(file, changes) == expected
    assert load_sweep(yaml.safe_load(Path(file).read_text()), changes) == expected
    assert load_sweep(file, {"name": "null"}).boundary_settings[0].name == "null"


def test_a_base_file_is_found_beside_the_sweep_file(sweep_file, tmp_path):
    (tmp_path / "mine.yaml").write_text("base: debug\ntrain: {epochs: 7}\n")
    assert (
        load_sweep(sweep_file(FORMATTINGS, base="mine.yaml")).boundary_settings[0].train.epochs == 7
    )


@pytest.mark.parametrize(
    ("space", "overrides", "message"),
    [
        ({"text.formating": ["none"]}, (), 'Did you mean "text.formatting"'),
        ({"text.formatting": ["none", "upper"]}, (), "with text.formatting=upper: setting"),
        ({"text.formatting": ["none", "none"]}, (), "repeats a value"),
        ({"text.formatting": "none"}, (), "is not a choice"),
        ({}, (), "has no choices"),
        ({"seed": [0, 1]}, (), "Set sweep.seeds"),
        ({"data": ["a", "b"]}, (), "one sweep for each dataset"),
        ({"model.dropout": {"low": 0, "high": 0.5}}, (), "a grid needs a list"),
        ({"model.dropout": {"low": 0, "high": 1}}, TPE, "model.dropout=1"),
        ({"model.dropout": {"low": 0, "high": 0.5, "log": True}}, TPE, "above 0"),
        ({"train.epochs": {"low": 1, "high": 2.5}}, TPE, "whole numbers"),
        ({"model.width": {"values": [8], "when": {"x": 1}}}, (), '"when" names x'),
        ({"a": {"options": {"b": {"model.width": 8}}}, "model.width": [16]}, (), "both set"),
        ({"train.refit": [False, True]}, (), "would train on the validation split"),
        (FORMATTINGS, ["text.formatting=lower"], "would change nothing"),
        (FORMATTINGS, ["sweep.search=tpe"], "needs a budget"),
        (FORMATTINGS, ["sweep.seed=3"], 'Did you mean "sweep.seeds"'),
        (FORMATTINGS, ["sweep.seeds=0"], "sweep.seeds=0"),
    ],
)
def test_a_mistake_is_named(sweep_config, space, overrides, message):
    with pytest.raises(RepsNetError, match=message):
        sweep_config(space, *overrides)


@pytest.mark.parametrize(
    ("objective", "message"),
    [
        ("loss", "not comparable between trials: a loss changes with the tokenizer"),
        ("accuracy_seen", "not comparable"),
        ("findings_f1_micro", "not comparable under these formattings"),
        ("test_rouge_l", "test data never steers"),
        ("rogue", "no such validation score"),
        ("word_edits", "no such validation score to rank by"),
    ],
)
def test_an_objective_that_cannot_rank_the_trials_is_refused(sweep_config, objective, message):
    with pytest.raises(RepsNetError, match=message):
        check_comparable(sweep_config(FORMATTINGS, f"sweep.objective={objective}"))


def test_text_is_ranked_on_normalised_references_and_closed_answers_by_accuracy(sweep_config):
    assert choose_objective(sweep_config(FORMATTINGS), {"open", "closed"}).key == "common_rouge_l"
    assert (
        choose_objective(sweep_config({"text.formatting": ["none", "lower"]}), {"open"}).key
        == "rouge_l"
    )
    assert choose_objective(sweep_config(FORMATTINGS), {"closed"}).key == "accuracy"
    with pytest.raises(RepsNetError, match="needs open answers"):
        choose_objective(sweep_config(FORMATTINGS, "sweep.objective=cider"), {"closed"})


def test_the_papers_25_cells_are_its_five_presets_under_five_formattings():
    found = load_sweep("imageclef-2021", ["warm_start=chest"])
    assert len(found.cells) == 25
    for point, settings in zip(found.boundary_points, found.boundary_settings, strict=True):
        warm = ["warm_start=chest"] * point["model"].endswith("warm")
        own = [f"text.formatting={point['text.formatting']}", "name=imageclef-2021", *warm]
        assert settings == load_settings(point["model"], own)


@pytest.mark.parametrize("name", [name for name in sweep_names() if "vqa-ablation" in name])
def test_each_row_of_the_vqa_ablation_adds_one_thing(name):
    rows = [
        (
            {s.model.vision.pretrained, s.model.text.pretrained},
            {s.images.augment.enabled, s.text.clean_questions},
            {s.model.contrast.weight > 0},
        )
        for s in load_sweep(name).boundary_settings
    ]
    assert rows == [tuple({column < row} for column in range(3)) for row in range(4)]
