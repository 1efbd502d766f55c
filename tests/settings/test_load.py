import re
from pathlib import Path

import hypothesis
import pytest
from hypothesis import strategies as st

from repsnet.errors import RepsNetError
from repsnet.settings.load import load_settings, override_decoding
from repsnet.settings.schema import Settings
from repsnet.settings.yaml_file import read_yaml


def test_a_file_builds_on_its_base_and_overrides_win(tmp_path):
    file = tmp_path / "mine.yaml"
    file.write_text("base: debug\ntrain:\n  epochs: 7\n  learning_rate: 5e-4\nmodel:\n")
    settings = load_settings(str(file), ["train.epochs=9", "output=2024", "train.clip=null"])
    assert (settings.name, settings.output) == ("mine", "2024")
    assert (settings.train.epochs, settings.train.learning_rate) == (9, 5e-4)
    assert settings.train.clip is None
    assert settings.model.vision.backbone == "random:vit"


@pytest.mark.parametrize(("text", "blocks"), [("[]", ()), ("[4, 8]", (4, 8)), ("4", (4,))])
def test_joined_blocks_are_typed_as_a_list(text, blocks):
    assert load_settings("vqa-med", [f"model.vision.joined={text}"]).model.vision.joined == blocks


@pytest.mark.parametrize(("text", "windows"), [("[]", ()), ("brain, bone", ("brain", "bone"))])
def test_windows_are_typed_as_a_list(text, windows):
    assert load_settings("debug", [f"images.windows={text}"]).images.windows == windows


def test_a_dict_gives_the_settings_that_texts_give():
    texts = ["output=runs/a", "train.clip=null", "train.select=[cider,rouge_l]", "train.refit=true"]
    changes = {"clip": None, "select": ("cider", "rouge_l")}
    values = {"output": Path("runs/a"), "train": changes, "train.refit": True}
    expected = load_settings("debug", texts)
    assert load_settings("debug", values) == expected
    assert load_settings({"base": "debug", "name": "debug", **values}) == expected
    assert load_settings(expected) == expected
    assert load_settings({"seed": 3}, {"seed": 4}) == Settings(seed=4)


@pytest.mark.parametrize("name", ["null", "007", "[a, b]", "a=b", ""])
def test_a_string_in_a_dict_stays_that_string(name):
    assert load_settings("debug", {"name": name}).name == name
    assert load_settings({"name": name}).name == name


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("train.epoch=3", {"train": {"epoch": 3}}),
        ("train=3", {"train": 3}),
        ("train.epochs=true", {"train.epochs": True}),
        ("train.epochs=1.5", {"train.epochs": 1.5}),
        ("train.epochs=null", {"train.epochs": None}),
        ("train.select=loss", {"train.select": ["loss"]}),
        ("images.augment.rotation=5", {"images": {"augment.rotation": 5}}),
    ],
)
def test_a_dict_is_refused_in_the_words_that_a_text_is(text, values):
    with pytest.raises(RepsNetError) as refused:
        load_settings("debug", [text])
    for arguments in ("debug", values), ({"base": "debug", **values},):
        with pytest.raises(RepsNetError, match=re.escape(str(refused.value)) + "$"):
            load_settings(*arguments)


FILE = "# Café\nname: first try\ntrain:\n  epochs: 10\n  refit: true\n"


@pytest.mark.parametrize(
    "data",
    [
        FILE.replace("\n", "\r\n").encode("utf-8-sig"),
        FILE.replace("\n", "\r\n").encode("utf-16"),
        FILE.replace("\n", "\r").encode("cp1252"),
        FILE.replace(" ", "\xa0").encode(),
        FILE.replace("10", "010").replace("true", "TRUE  # again").encode(),
        FILE.replace("10", '"10.0"').encode(),
    ],
    ids=["mark", "utf-16", "western", "no-break", "not-octal", "quoted"],
)
def test_every_way_of_saving_a_file_reads_the_same(tmp_path, data):
    (tmp_path / "mine.yaml").write_bytes(data)
    settings = load_settings(str(tmp_path / "mine.yaml"))
    assert (settings.name, settings.train.epochs, settings.train.refit) == ("first try", 10, True)


@pytest.mark.parametrize("name", ["no", "007", "1.10", "2024-13-01", "12:30", r"C:\runs\new"])
def test_a_name_stays_the_text_that_was_typed(tmp_path, name):
    (tmp_path / "mine.yaml").write_text(f"name: {name}\n")
    assert load_settings(str(tmp_path / "mine.yaml")).name == name


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "cp1252"])
def test_an_accent_in_a_value_is_kept(encoding):
    assert read_yaml("name: Café".encode(encoding), "file") == {"name": "Café"}


def test_typed_values_are_decimal():
    found = read_yaml(b"a: [10, 010, 0.5, 1:30, true]", "file")
    assert found == {"a": [10, "010", 0.5, "1:30", True]}


@hypothesis.settings(derandomize=True, max_examples=150, deadline=None, database=None)
@hypothesis.given(
    st.lists(st.sampled_from([*"a1:-[]{},?&*!|>'\"# \t\n\0", ": ", "<<", "!!int ", "!!bool "]))
)
def test_any_text_is_settings_or_is_refused(pieces):
    try:
        assert isinstance(read_yaml(("a: " + "".join(pieces)).encode(), "file"), dict)
    except RepsNetError as error:
        assert str(error).startswith("file ")


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("train.epoch=3", 'unknown setting "train.epoch". Did you mean "train.epochs"'),
        ("epochs=3", 'Did you mean "train.epochs"'),
        ("train=3", "is a group"),
        ("train.epochs", "key=value"),
        ("train.epochs=many", "train.epochs=many"),
        ("train.learning_rate=nan", "finite"),
        ("train.select=loss", "train.select"),
        ("images.augment.rotation=5", "train.cache_features=false"),
        ("model.text.backbone=null", "need a text encoder"),
        ("decoding.min_tokens=999", "above max_tokens"),
    ],
)
def test_a_bad_setting_is_named_with_its_remedy(override, message):
    with pytest.raises(RepsNetError, match=message):
        load_settings("debug", [override])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("train: {epochs: 1}\ntrain: {refit: true}\n", 'line 2 repeats "train"'),
        ("train: [1\n", "not valid YAML"),
        ("", "holds no settings"),
        ("train.epochs: 1\ntrain: {epochs: 2}\n", '"train.epochs" is set twice'),
        ("train:\n\tepochs: 1\n", "line 2 has a tab"),
        ("train:\n  epochs: yes\n", "train.epochs=yes"),
        ("seed:\n", "seed is empty"),
        ('output: "runs\\new"\n', "line 1 has a backslash"),
        ("```yaml\nseed: 1\n```\n", "line 1: found character '`'"),
        ("train: &a {scst: *a}\n", "nested too deeply"),
        pytest.param("train: " + "[" * 600, "nested too deeply", id="deep"),
        pytest.param("#" * 2**19, "too large", id="large"),
        ("trian: {epochs: 1}\n", 'Did you mean "train.epochs"'),
        ("base: vqa-smal\n", 'Did you mean "vqa-small"'),
    ],
)
def test_a_bad_file_is_refused(tmp_path, content, message):
    file = tmp_path / "bad.yaml"
    file.write_text(content, "cp1252")
    with pytest.raises(RepsNetError, match=message):
        load_settings(str(file))


def test_the_warm_started_preset_asks_for_its_model():
    with pytest.raises(RepsNetError, match="Add warm_start="):
        load_settings("cvt2distilgpt2-warm")


def test_only_decoding_can_change_after_training():
    settings = load_settings("debug")
    changed = override_decoding(settings, ["decoding.beams=4"])
    assert (changed.beams, changed.max_tokens) == (4, settings.decoding.max_tokens)
    with pytest.raises(RepsNetError, match="fixed once"):
        override_decoding(settings, ["images.size=96"])
