import ast
import inspect
import re
from importlib import import_module

import pytest
from PIL import Image

import repsnet
from repsnet.data.phantoms import SIDE_QUESTION


def test_one_image_and_one_question_need_no_lists(debug_run, tmp_path):
    picture = Image.linear_gradient("L")
    picture.save(tmp_path / "scan.png")
    reply = repsnet.predict(debug_run, tmp_path / "scan.png", SIDE_QUESTION)
    assert isinstance(reply, repsnet.Reply)
    assert [type(answer) for answer in reply.answers] == [repsnet.Answer]
    assert reply == repsnet.load(debug_run).answer([picture], [SIDE_QUESTION])


def test_type_checkers_and_python_see_the_same_public_types():
    tree = ast.parse(inspect.getsource(repsnet))
    imports = [node for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)]
    exported = {one.asname: node.module for node in imports for one in node.names if one.asname}
    assert set(exported) == {name for name in repsnet.__all__ if name[0].isupper()}
    for name, module in exported.items():
        assert getattr(repsnet, name) is getattr(import_module(module), name)
    assert set(repsnet.__all__) <= set(dir(repsnet))
    assert not hasattr(repsnet, "Absent")


def test_every_type_that_a_function_takes_or_returns_is_public():
    functions = [getattr(repsnet, name) for name in repsnet.__all__ if name[0].islower()]
    hints = " ".join(hint for one in functions for hint in one.__annotations__.values())
    foreign = {"AbstractContextManager", "Callable", "Image", "Mapping", "None", "Sequence"}
    names = set(re.findall(r"\b[A-Z]\w+", hints)) - foreign
    assert "TrainResult" in names
    assert names <= set(repsnet.__all__)


def test_a_dict_of_decoding_settings_reaches_the_model(debug_run):
    def words(limit):
        decoding = {"min_tokens": limit, "max_tokens": limit, "check": False}
        model = repsnet.load(debug_run, {"decoding": decoding, "decoding.finding_threshold": None})
        return model.answer(Image.linear_gradient("L"), "Well?", kind="open").answers[0].answer

    assert len(words(2)) < len(words(12))
    with pytest.raises(repsnet.RepsNetError, match="valid number"):
        repsnet.load(debug_run, {"decoding.finding_threshold": "null"})
    with pytest.raises(repsnet.RepsNetError, match="fixed once"):
        repsnet.load(debug_run, {"train": {"epochs": 2}})


@pytest.mark.slow
def test_a_model_is_trained_and_evaluated_from_dicts(phantom_dataset, tmp_path):
    preset = {"base": "debug", "name": "mine", "train": {"epochs": 2}}
    changes = {"output": tmp_path / "run", "train.epochs": 1}
    run = repsnet.train(preset, phantom_dataset, overrides=changes, local=True)
    summary = repsnet.inspect(tmp_path / "run")
    assert isinstance(run, repsnet.TrainResult)
    assert (summary.name, summary.epochs) == ("mine", 1)
    scores = repsnet.evaluate(run.model, phantom_dataset, overrides={"decoding": {"check": False}})
    assert scores.overrides == ["decoding.check=false"]
