import json

import pytest
from PIL import Image

from repsnet.cli.main import main


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Runs the real entry point in an empty folder; returns its status, output and messages."""
    monkeypatch.chdir(tmp_path)
    Image.linear_gradient("L").resize((40, 30)).save("scan.png")

    def run(*arguments):
        capsys.readouterr()
        with pytest.raises(SystemExit) as ended:
            main([str(argument) for argument in arguments])
        return ended.value.code, *capsys.readouterr()

    return run


@pytest.fixture
def result(cli):
    def run(*arguments):
        status, output, messages = cli(*arguments, "--json")
        assert status == 0, messages
        return json.loads(output)

    return run
