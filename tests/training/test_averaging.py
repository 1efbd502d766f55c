import pytest
import torch
from safetensors.torch import load_file

from repsnet.inference.metadata import open_model
from repsnet.training import recipe
from repsnet.training.optim import EMA
from repsnet.training.run import train_local
from repsnet.training.trainer import Trainer


@pytest.mark.parametrize(("span", "mean"), [(0, 9), (0.5, 9), (2, 6), (3, 5), (100, 5)])
def test_the_average_is_plain_within_its_span_and_then_exponential(span, mean):
    layer = torch.nn.Linear(1, 1, bias=False)
    average = EMA(layer, span)
    for step, weight in enumerate([2, 4, 9], 1):
        torch.nn.init.constant_(layer.weight, weight)
        average.add(step)
    with average.loaded():
        assert layer.weight.item() == pytest.approx(mean)
    assert layer.weight.item() == 9


def test_the_average_is_what_is_validated_and_saved(debug_settings, monkeypatch):
    update, steps, validated = Trainer._update, [], []

    def noted(loop):
        update(loop)
        steps.append(loop._model.norm.weight.detach().clone())

    def validate(validation):
        validated.append(validation._model.norm.weight.detach().clone())
        return {"accuracy": 1.0}

    monkeypatch.setattr(Trainer, "_update", noted)
    monkeypatch.setattr(recipe.Validation, "__call__", validate)
    run = train_local(debug_settings("train.epochs=1", "train.average_epochs=1")).run
    saved = load_file(open_model(run)[0].file_uri("model.safetensors"))["norm.weight"]
    torch.testing.assert_close(saved, torch.stack(steps).mean(dim=0))
    assert torch.equal(saved, validated[0]) and not torch.allclose(saved, steps[-1])
