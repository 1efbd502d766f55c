"""The vision adapter against transformers' own models, mostly with random weights."""

import json
import sys
from dataclasses import replace

import pytest
import torch
import transformers
from PIL import Image
from safetensors.torch import save_file
from torch import nn
from transformers import AutoConfig, AutoModel
from transformers.initialization import no_init_weights

import repsnet
from repsnet.data.phantoms import SIDE_QUESTION
from repsnet.errors import RepsNetError
from repsnet.models.encoders import vision_loaders
from repsnet.models.encoders.backbones import Backbone, build_backbone, fetch_spec, load_backbone
from repsnet.models.encoders.freezing import find_blocks
from repsnet.models.encoders.pretrained import WeightFiles, load_weights, read_weights
from repsnet.models.encoders.spec import BackboneSpec, PreprocessorConfig
from repsnet.models.encoders.vision import VisionEncoder
from repsnet.models.encoders.vision_loaders import VisionLoader
from repsnet.settings.schema import ModelConfig
from repsnet.training.run import train_local

MEAN, STD = [0.2, 0.4, 0.6], [0.3, 0.2, 0.1]
SMALL = {
    "hidden_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "intermediate_size": 8,
}
TOWER = SMALL | {"image_size": 64, "patch_size": 16}
# The tokens before the patches, and the norm that the model's last hidden state has been through.
PLAIN = {
    "vit": (1, "layernorm"),
    "dinov2": (1, "layernorm"),
    "dinov2-registers": (5, "layernorm"),
    "siglip": (0, "post_layernorm"),
    "clip": (1, None),
    "deit": (2, "layernorm"),
    "beit": (1, None),
}
NEW = ["dinov2-registers", "siglip", "clip", "deit", "beit", "swin", "convnext"]


def debug_config(kind):
    return json.loads(fetch_spec("vision", f"random:{kind}").config)


def publish(folder, config, model_class=AutoModel, **processor):
    """A checkpoint in which no two weights are alike, so that no two norms can be mixed up."""
    torch.manual_seed(0)
    model = model_class.from_config(AutoConfig.for_model(**config)).eval()
    for weight in model.requires_grad_(False).parameters():
        weight += 0.05 * torch.randn_like(weight)
    model.save_pretrained(folder)
    processor = {"image_mean": MEAN, "image_std": STD} | processor
    (folder / "preprocessor_config.json").write_text(json.dumps(processor))
    return model


def encoder(name, size=64, **settings):
    model = ModelConfig(vision={"backbone": str(name), "frozen": False} | settings)
    return VisionEncoder(load_backbone("vision", str(name), model), model.vision, size).eval()


def images(size=64):
    random = torch.Generator().manual_seed(1)
    return torch.randint(0, 256, (2, 3, size, size), dtype=torch.uint8, generator=random)


def normalised(pixels):
    return (pixels / 255 - torch.tensor(MEAN)[:, None, None]) / torch.tensor(STD)[:, None, None]


def assert_tokens(vision, hidden, leading):
    regions = hidden[:, leading:]
    summary = hidden[:, 0] if leading else regions.amax(dim=1)
    tokens = vision(images(vision.size))
    torch.testing.assert_close(tokens[:, 1:], regions, atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(tokens[:, 0], summary, atol=1e-4, rtol=1e-4)
    assert (vision.has_class_token, vision.channels) == (leading > 0, hidden.shape[-1])


@pytest.mark.slow
@pytest.mark.parametrize("kind", PLAIN)
def test_tokens_are_the_stock_models_at_any_block_and_size(kind, tmp_path):
    stock = publish(tmp_path, debug_config(kind))
    leading, norm = PLAIN[kind]
    for size in (64, 100):  # the positions are interpolated, and an edge is left over
        grid = size // stock.config.patch_size
        options = {} if "dinov2" in kind else {"interpolate_pos_encoding": True}
        output = stock(normalised(images(size)), output_hidden_states=True, **options)
        assert_tokens(encoder(tmp_path, size, grid=grid), output.last_hidden_state, leading)
        middle = (getattr(stock, norm) if norm else nn.Identity())(output.hidden_states[1])
        assert_tokens(encoder(tmp_path, size, grid=grid, layers=1), middle, leading)


def test_joined_blocks_give_their_normalised_tokens_before_the_last_blocks(tmp_path):
    stock = publish(tmp_path, debug_config("vit") | {"num_hidden_layers": 3})
    grid = 64 // stock.config.patch_size
    output = stock(normalised(images()), output_hidden_states=True, interpolate_pos_encoding=True)
    first, second = (nn.functional.layer_norm(h, h.shape[-1:]) for h in output.hidden_states[1:3])
    vision = encoder(tmp_path, grid=grid, frozen=True, joined=[2, 1])
    expected = torch.cat([first, second, output.last_hidden_state], dim=-1)
    torch.testing.assert_close(vision(images()), expected, atol=5e-3, rtol=1e-3)  # kept as fp16
    assert vision.channels == expected.shape[-1]
    others = [encoder(tmp_path, grid=grid, frozen=True, joined=one) for one in ([], [1], [2])]
    assert len({one.fingerprint() for one in (vision, *others)}) == 4


@pytest.mark.parametrize(
    ("kind", "joined", "cause"),
    [("vit", [9], "names block 9"), ("swin", [1], "do not keep one sequence")],
)
def test_blocks_that_cannot_be_joined_are_refused(kind, joined, cause):
    with pytest.raises(RepsNetError, match=cause):
        encoder(f"random:{kind}", frozen=True, joined=joined)(images())


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["swin", "convnext"])
@pytest.mark.parametrize(("layers", "size", "grid"), [(None, 64, 4), (6, 96, 6), (3, 64, 8)])
def test_a_staged_encoders_blocks_are_counted_through_its_stages(
    kind, layers, size, grid, tmp_path
):
    stock = publish(tmp_path, debug_config(kind))
    second_stage = (
        stock.encoder.layers[1].blocks if kind == "swin" else stock.encoder.stages[1].layers
    )
    third = []
    second_stage[0].register_forward_hook(lambda _, __, output: third.append(output))
    hidden = stock(normalised(images(size))).last_hidden_state
    if layers == 3:
        hidden = third[0][0] if kind == "swin" else third[0]
    if kind == "convnext":
        hidden = hidden.flatten(2).transpose(1, 2)
    assert_tokens(encoder(tmp_path, size, grid=grid, layers=layers), hidden, leading=0)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("config", "tower", "leading"),
    [
        ({"model_type": "siglip"}, "vision_model", 0),
        ({"model_type": "clip"}, "vision_model", 1),
        ({"model_type": "blip"}, "vision_model", 1),
        ({"model_type": "gemma3", "mm_tokens_per_image": 4}, "vision_tower", 0),
    ],
)
def test_only_the_vision_tower_of_a_larger_model_is_built(config, tower, leading, tmp_path):
    text = SMALL | {"vocab_size": 64, "num_key_value_heads": 1, "head_dim": 16}
    config = config | {"vision_config": dict(TOWER), "text_config": text}
    generates = tower == "vision_tower"
    model_class = transformers.AutoModelForImageTextToText if generates else AutoModel
    stock = getattr(publish(tmp_path, config, model_class).base_model, tower)
    vision = encoder(tmp_path, grid=4)
    assert_tokens(vision, stock(normalised(images())).last_hidden_state, leading)
    kept = {name for name in stock.state_dict() if not name.startswith("head.")}
    assert set(vision.backbone.state_dict()) == kept


@pytest.mark.slow
def test_a_masked_autoencoder_shows_every_patch_in_its_place(tmp_path):
    config = {"model_type": "vit_mae", "mask_ratio": 0.75, "decoder_num_hidden_layers": 1} | TOWER
    stock = publish(tmp_path, config, transformers.AutoModelForPreTraining).vit
    stock.config.mask_ratio = 0.0
    in_order = torch.arange(16.0).expand(2, -1)
    hidden = stock(normalised(images()), noise=in_order).last_hidden_state
    assert_tokens(encoder(tmp_path, grid=4), hidden, leading=1)


@pytest.mark.slow
@pytest.mark.parametrize("kind", NEW)
def test_a_stored_encoder_is_rebuilt_from_its_spec_whatever_its_memory_holds(kind, tmp_path):
    trained = encoder(f"random:{kind}", 96, layers=3)
    trained.spec.save(tmp_path / "vision")
    model = ModelConfig(vision={"frozen": False, "layers": 3})
    spec = BackboneSpec.load(tmp_path / "vision")
    spec = replace(spec, config=spec.config + " ")  # so that its layout is found afresh
    with no_init_weights():
        backbone = build_backbone("vision", spec, model)
        for weight in backbone.module.parameters():
            weight.data.fill_(torch.nan)
        random_state = torch.get_rng_state()
        rebuilt = VisionEncoder(backbone, model.vision, 96).eval()
    assert torch.equal(torch.get_rng_state(), random_state)
    rebuilt.load_state_dict(trained.state_dict())
    assert torch.equal(rebuilt(images(96)), trained(images(96)))
    assert rebuilt.fingerprint() == trained.fingerprint()


@pytest.mark.slow
@pytest.mark.parametrize("kind", NEW)
def test_gradients_reach_the_tuned_blocks_and_nothing_before_them(kind):
    vision = encoder(f"random:{kind}", tuned_blocks=1).train()
    vision(images()).square().sum().backward()
    *earlier, last = find_blocks(vision.backbone)
    assert len(earlier) == (4 if kind in ("swin", "convnext") else 1)
    assert all(weight.grad is not None for weight in last.parameters())
    for part in (vision.backbone.embeddings, *earlier):
        assert not any(weight.requires_grad for weight in part.parameters())
    frozen = encoder(f"random:{kind}", frozen=True).train()
    assert not frozen.training
    assert not any(weight.requires_grad for weight in frozen.parameters())


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["vit", "dinov2-registers", "siglip"])
def test_the_grid_is_found_at_sizes_that_leave_an_edge_or_fewer_patches_than_registers(kind):
    for size in (32, 41, 47, 63, 111, 223, 384):
        vision = encoder(f"random:{kind}", size)
        first, side = PLAIN[kind][0], size // vision.backbone.config.patch_size
        assert vision._layout.patches == range(first, first + side**2)


def test_a_resnet_stays_whole():
    assert (
        encoder("random:resnet", layers=1).fingerprint() == encoder("random:resnet").fingerprint()
    )


class Patches(nn.Conv2d):
    """An encoder of 4 by 4 patches, whose output the test arranges."""

    def __init__(self, arrange, channels=8):
        super().__init__(3, channels, 16, stride=16)
        self.arrange = arrange

    def forward(self, pixels):
        return self.arrange(super().forward(pixels))


def rows(feature_map):
    return feature_map.flatten(2).transpose(1, 2)


def arranged(arrange, channels=8):
    spec = BackboneSpec(f'{{"id": "{torch.rand(1)} {id(arrange)}"}}', PreprocessorConfig())
    settings = ModelConfig(vision={"frozen": False, "grid": 4}).vision
    return VisionEncoder(Backbone(Patches(arrange, channels), spec), settings, 64)


@pytest.mark.parametrize("channels", [4, 8])  # 4 is also the number of rows and columns
@pytest.mark.parametrize(
    "arrange",
    [
        lambda cells: cells,
        lambda cells: cells.permute(0, 2, 3, 1),
        lambda cells: torch.cat([rows(cells), torch.ones_like(rows(cells))[:, :9]], dim=1),
    ],
    ids=["channels first", "channels last", "other tokens last"],
)
def test_regions_are_found_wherever_the_output_has_them(arrange, channels):
    vision = arranged(arrange, channels)
    cells = nn.Conv2d.forward(vision.backbone, (images() / 255 - vision.mean) / vision.std)
    assert torch.equal(vision(images())[:, 1:], rows(cells))
    assert not vision.has_class_token


@pytest.mark.parametrize(
    "arrange",
    [
        lambda cells: rows(cells)[:, torch.randperm(16)],
        lambda cells: rows(cells.transpose(2, 3)),
        lambda cells: rows(cells.flip(3)),
        lambda cells: rows(cells).unflatten(1, (2, 2, 2, 2)).transpose(2, 3).flatten(1, 4),
        lambda cells: rows(cells)[:, :9],
        lambda cells: torch.arange(64.0).sin().view(4, 16) @ rows(cells),
        lambda cells: cells.mean(dim=(2, 3)),
    ],
    ids=["shuffled", "by columns", "mirrored", "by windows", "masked", "queries", "pooled"],
)
def test_tokens_that_are_not_the_grid_row_by_row_are_refused(arrange):
    with pytest.raises(RepsNetError, match="do not lie on a grid"):
        arranged(arrange)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"model_type": "bert"}, "bert model, which has no image encoder"),
        ({"model_type": "videomae"}, "reads videos"),
        ({"model_type": "siglip2"}, "reads packed patches"),
        ({"model_type": "ward", "auto_map": {"AutoConfig": "code.Ward"}}, "is never run"),
        ({"model_type": "vit", "hidden_size": "wide"}, "cannot load.*hidden_size"),
        ({"architecture": "densenet121", "pretrained_cfg": {}}, r"pip install 'repsnet\[timm\]'"),
        ({"model_cfg": {}}, r"needs open_clip.*pip install 'repsnet\[timm\]'"),
    ],
)
def test_a_checkpoint_that_cannot_be_read_is_refused_by_its_config(
    config, message, tmp_path, monkeypatch
):
    for library in ("timm", "open_clip"):
        monkeypatch.setitem(sys.modules, library, None)
    name = "open_clip_config.json" if "model_cfg" in config else "config.json"
    (tmp_path / name).write_text(json.dumps(config))
    (tmp_path / "code.py").write_text("raise SystemExit('it ran')")
    with pytest.raises(RepsNetError, match=message):
        fetch_spec("vision", str(tmp_path))


@pytest.mark.slow
def test_a_size_that_the_encoder_cannot_take_is_refused_with_the_one_it_can(tmp_path):
    publish(tmp_path, debug_config("swin") | {"window_size": 4})
    with pytest.raises(RepsNetError, match=r"images\.size: .* 32 pixels .* trained on \(64\)"):
        encoder(tmp_path, 32)


@pytest.mark.slow
def test_layers_is_refused_where_it_would_cut_nothing(tmp_path):
    publish(tmp_path, {"model_type": "mobilenet_v2", "depth_multiplier": 0.1})
    with pytest.raises(RepsNetError, match=r"cannot be cut.*model\.vision\.layers=null"):
        encoder(tmp_path, layers=6)
    assert encoder(tmp_path, grid=2)(images()).shape == (2, 5, 1280)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("processor", "options"),
    [
        ("ViTImageProcessorPil", {"rescale_factor": 1 / 127.5}),
        ("ViTImageProcessorPil", {"do_rescale": False}),
        ("ViTImageProcessorPil", {"do_normalize": False}),
        ("ViTImageProcessorPil", {"image_mean": 0.3, "image_std": 0.7}),
        ("EfficientNetImageProcessorPil", {"rescale_offset": True, "include_top": True}),
    ],
)
def test_pixels_are_normalised_as_the_checkpoints_processor_does(processor, options, tmp_path):
    options = {"image_mean": MEAN, "image_std": STD, "do_resize": False} | options
    stock = getattr(transformers, processor)(**options)
    stock.save_pretrained(tmp_path)
    (tmp_path / "config.json").write_text('{"model_type": "vit"}')
    inputs = fetch_spec("vision", str(tmp_path)).inputs
    mean, std = (torch.tensor(values)[:, None, None] for values in (inputs.mean, inputs.std))
    expected = stock(list(images().numpy()), return_tensors="pt").pixel_values.float()
    torch.testing.assert_close((images() / 255 - mean) / std, expected, atol=1e-3, rtol=1e-4)


def test_an_encoder_is_added_with_one_function_and_one_row(tmp_path, monkeypatch):
    def build(config, layers, source):
        network = nn.Conv2d(3, config["channels"], kernel_size=16, stride=16)
        if source:
            load_weights(network, read_weights(source, WeightFiles()))
        return network

    row = VisionLoader(lambda config: config.get("architecture") == "patches", build)
    monkeypatch.setattr(vision_loaders, "LOADERS", [row, *vision_loaders.LOADERS])

    stock = nn.Conv2d(3, 24, 16, 16)
    save_file(stock.state_dict(), tmp_path / "model.safetensors")
    (tmp_path / "config.json").write_text('{"architecture": "patches", "channels": 24}')
    processor = {"image_processor": {"image_mean": MEAN, "image_std": STD}}
    (tmp_path / "processor_config.json").write_text(json.dumps(processor))
    assert_tokens(encoder(tmp_path, grid=4), rows(stock(normalised(images()))), leading=0)


@pytest.mark.slow
@torch.no_grad()
def test_published_siglip_gives_the_stock_models_tokens_from_its_processors_pixels():
    name = "google/siglip-base-patch16-224"
    stock = transformers.SiglipModel.from_pretrained(name).vision_model
    processor = transformers.SiglipImageProcessorPil.from_pretrained(name)
    pixels = images(224)[:1]
    output = stock(
        **processor(list(pixels.numpy()), return_tensors="pt"), output_hidden_states=True
    )
    middle = stock.post_layernorm(output.hidden_states[6])
    for layers, hidden in ((None, output.last_hidden_state), (6, middle)):
        tokens = encoder(name, 224, layers=layers)(pixels)
        torch.testing.assert_close(tokens[:, 1:], hidden, atol=5e-3, rtol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize(
    "overrides",
    [
        ["backbone=random:siglip", "layers=1"],
        ["backbone=random:swin", "layers=3", "frozen=false", "tuned_blocks=1"],
    ],
    ids=["frozen SigLIP", "tuned Swin"],
)
def test_a_model_with_a_cut_encoder_trains_and_its_stored_copy_answers(
    debug_settings, overrides, tmp_path
):
    settings = debug_settings("train.epochs=1", *(f"model.vision.{one}" for one in overrides))
    train_local(settings)
    image = tmp_path / "image.png"
    Image.fromarray(images()[0, 0].numpy()).save(image)
    [answer] = repsnet.load(settings.output).answer(image, SIDE_QUESTION, heatmaps=True).answers
    cells = torch.tensor(answer.heatmaps[0].rows)
    assert cells.shape == (4, 4)
    assert cells.min() < cells.max() == 1
