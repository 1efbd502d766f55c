import pytest

from repsnet.errors import RepsNetError


@pytest.mark.parametrize(
    ("role", "kind"), [("vision", "vit"), ("vision", "dinov2"), ("text", "bert")]
)
def test_only_the_last_blocks_and_what_follows_them_are_trained(components, role, kind):
    changes = (f"backbone=random:{kind}", "frozen=false", "tuned_blocks=1")
    backbone = getattr(components(*(f"model.{role}.{one}" for one in changes)).model, role).backbone
    last = f".{backbone.config.num_hidden_layers - 1}."
    assert last != ".0."
    for name, parameter in backbone.named_parameters():
        assert parameter.requires_grad == (last in name or name.startswith("layernorm")), name


def test_tuned_blocks_are_refused_where_they_would_do_nothing(components):
    with pytest.raises(RepsNetError, match=r"model\.vision.*frozen=false"):
        components("model.vision.tuned_blocks=1")
    changes = ("backbone=random:resnet", "frozen=false", "tuned_blocks=1")
    with pytest.raises(RepsNetError, match=r"tuned_blocks needs a ViT"):
        components(*(f"model.vision.{one}" for one in changes))
