"""What a stored model holds, and which base it accepts."""

import shutil

import pytest
import torch
from safetensors.torch import load_file

from repsnet.errors import RepsNetError
from repsnet.models.encoders.snapshots import KIND, VERSION, snapshot_uri
from repsnet.models.vlm import base
from repsnet.models.vlm.model import Vlm
from repsnet.settings.load import load_settings
from repsnet.storage.artefact import write_artefact
from repsnet.training.checkpoint import trainable_state_dict

OLD, NEW = "a" * 40, "b" * 40
CODE = """
from pathlib import Path
from transformers import Idefics3Config, Idefics3ForConditionalGeneration
Path({marker!r}).touch()
class Config(Idefics3Config):
    model_type = "homemade"
class Model(Idefics3ForConditionalGeneration):
    config_class = Config
"""


@pytest.fixture
def reloaded(tmp_path):
    """Saves a model the first time, and loads it."""

    def load(model):
        if not (folder := tmp_path / "stored").exists():
            folder.mkdir()
            model.save(folder)
        return Vlm.load(folder, model.settings, model.task)

    return load


def same_weights(first, second):
    pairs = zip(first.state_dict().values(), second.state_dict().values(), strict=True)
    return all(torch.equal(*pair) for pair in pairs)


def on(name):
    return f"model.vlm.backbone={name}", "images.size=56"


def test_only_the_adapters_and_the_shared_buffers_are_stored(make_vlm, reloaded, tmp_path):
    model = make_vlm(tuned=True)
    model.logit_scales[0], model.standardiser.whole_mean[0], model.adapter.std[0] = 2, 3, 4
    assert same_weights(reloaded(model), model)
    stored = load_file(tmp_path / "stored" / "adapter.safetensors")
    others = {name.partition(".")[0] for name in stored if ".lora_" not in name}
    assert others == {"scales", "standardiser", "adapter"}


def test_creation_is_seeded_and_leaves_the_callers_random_numbers(make_vlm):
    before = torch.get_rng_state()
    first = make_vlm()
    assert torch.equal(torch.get_rng_state(), before)
    torch.rand(1)
    assert same_weights(first, make_vlm()) and not same_weights(first, make_vlm("seed=1"))


@pytest.mark.slow
def test_a_changed_or_missing_folder_is_refused(make_vlm, reloaded, base_folder):
    model = make_vlm(*on(base_folder()), tuned=True)
    assert same_weights(reloaded(model), model)
    folder = base_folder(note="changed")
    with pytest.raises(RepsNetError, match=f"at revision {model.base.revision}.*Put back"):
        reloaded(model)
    with pytest.raises(RepsNetError, match=f"began on revision {model.base.revision}"):
        make_vlm(*on(folder)).load_state_dict(trainable_state_dict(model), strict=False)
    with pytest.raises(RepsNetError, match="warm_start: that model has another base"):
        make_vlm(*on(folder)).warm_start(model)
    shutil.rmtree(folder)
    with pytest.raises(RepsNetError, match="is missing"):
        reloaded(model)


@pytest.mark.slow
def test_a_self_contained_model_needs_no_base(make_vlm, reloaded, base_folder):
    folder = base_folder()
    model = make_vlm(*on(folder), "model.vlm.self_contained=true", tuned=True)
    reloaded(model)
    shutil.rmtree(folder)
    assert same_weights(reloaded(model), model)


@pytest.mark.slow
def test_the_hub_is_asked_for_the_revision_that_trained(
    make_vlm, reloaded, base_folder, tmp_path, monkeypatch
):
    for revision in (OLD, NEW):
        shutil.copytree(base_folder(), tmp_path / revision)
    newest, online = [OLD], []

    def download(name, revision, local_files_only, **options):
        online.append(not local_files_only)
        return tmp_path / (revision or newest[-1])

    monkeypatch.setattr(base, "snapshot_download", download)
    model = make_vlm(*on("team/tiny"))
    newest.append(NEW)
    assert reloaded(model).base.revision == OLD
    assert online == [True, False]


@pytest.mark.slow
def test_a_mirror_with_another_revision_is_refused(
    make_vlm, reloaded, base_folder, tmp_path, monkeypatch
):
    for revision in (OLD, NEW):
        uri = snapshot_uri(str(tmp_path / revision), "team/tiny")
        sources = {"name": "team/tiny", "revision": revision}
        with write_artefact(uri, KIND, VERSION, sources=sources) as folder:
            shutil.copytree(base_folder(), folder, dirs_exist_ok=True)
    monkeypatch.setattr(base, "snapshot_download", None)
    monkeypatch.setenv("REPSNET_BACKBONES", str(tmp_path / OLD))
    model = make_vlm(*on("team/tiny"), tuned=True)
    assert same_weights(reloaded(model), model)
    monkeypatch.setenv("REPSNET_BACKBONES", str(tmp_path / NEW))
    with pytest.raises(RepsNetError, match=f"at revision {OLD}, and the copy at hand is {NEW}"):
        reloaded(model)


@pytest.mark.slow
def test_a_repositorys_code_runs_only_for_whoever_asks(
    make_vlm, reloaded, base_folder, tmp_path, monkeypatch
):
    monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path / "py"))
    classes = {"AutoConfig": "own.Config", "AutoModelForImageTextToText": "own.Model"}
    folder, marker = base_folder(model_type="homemade", auto_map=classes), tmp_path / "ran"
    (folder / "own.py").write_text(CODE.format(marker=str(marker)))
    settings = load_settings("vlm-debug", on(folder)).model.vlm
    with pytest.raises(RepsNetError, match=r"model\.vlm\.trust_remote_code=true"):
        base.fetch_base(settings, None)
    assert not marker.exists()
    base.fetch_base(settings.model_copy(update={"trust_remote_code": True}), None)
    assert marker.exists()

    model = make_vlm("model.vlm.trust_remote_code=true")
    with pytest.raises(RepsNetError, match="REPSNET_TRUST_REMOTE_CODE=1"):
        reloaded(model)
    monkeypatch.setenv("REPSNET_TRUST_REMOTE_CODE", "1")
    assert same_weights(reloaded(model), model)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("model.vision.layers=2", r"model\.vision\.layers: only the repsnet family"),
        ("model.contrast.weight=0", r"model\.contrast\.weight: only"),
        ("train.scst.epochs=1", r"train\.scst\.epochs: only"),
        ("images.size=70", "a multiple of that, such as 64"),
        ("model.family=repsnet", "no effect on the repsnet family"),
    ],
)
def test_settings_that_cannot_take_effect_are_refused(override, message):
    with pytest.raises(RepsNetError, match=message):
        Vlm.check(load_settings("vlm-debug", [override]), None, [])


@pytest.mark.parametrize(
    ("installed", "remedy"), [(False, r"repsnet\[qlora\]"), (True, "needs a GPU, but")]
)
def test_qlora_says_what_it_lacks(make_vlm, tmp_path, monkeypatch, installed, remedy):
    base.debug_base.config().save_pretrained(tmp_path)
    monkeypatch.setattr(base, "find_spec", lambda name: installed)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(RepsNetError, match=remedy):
        make_vlm(*on(tmp_path), "model.vlm.weights=nf4")


def test_a_model_that_reads_no_images_is_refused(make_vlm, tmp_path):
    (tmp_path / "config.json").write_text('{"model_type": "gpt2"}')
    with pytest.raises(RepsNetError, match="is a gpt2 model"):
        make_vlm(*on(tmp_path))
