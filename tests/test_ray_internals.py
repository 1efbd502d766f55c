import ast
import re
from importlib import import_module
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[1] / "repsnet"
PRIVATE = re.compile(r"ray\.(core|experimental|\w+\.v2)\b|ray(\.\w+)*\._[^_]")


def private_names(source):
    """Ray's private names that are imported, reached by attribute or passed as a keyword."""
    nodes, imported = list(ast.walk(ast.parse(source))), {}
    for node in nodes:
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            imported |= {one.asname or one.name: prefix + one.name for one in node.names}
    names = set(imported.values())
    for node in nodes:
        if isinstance(node, ast.Attribute):
            first, _, rest = ast.unparse(node).partition(".")
            names.add(f"{imported.get(first, first)}.{rest}")
        elif isinstance(node, ast.Call):
            first, dot, rest = ast.unparse(node.func).partition(".")
            names |= {f"{imported.get(first, first)}{dot}{rest}.{one.arg}" for one in node.keywords}
    return sorted(filter(PRIVATE.match, names))


@pytest.mark.parametrize(
    "source",
    [
        "from ray._private import worker",
        "from ray import _raylet",
        "import ray.serve._private.replica",
        "from ray.train.v2.api.config import FailureConfig",
        "from ray.experimental import internal_kv",
        "import ray; ray._private.worker",
        "from ray import serve as s; s.context._get_global_client()",
        "import ray; ray.init(_temp_dir='x')",
    ],
)
def test_each_way_of_reaching_a_private_name_is_seen(source):
    assert private_names(source)


def test_only_one_file_uses_rays_private_names():
    sources = {str(file.relative_to(PACKAGE)): file.read_text() for file in PACKAGE.rglob("*.py")}
    users = [
        name
        for name, source in sources.items()
        if re.search(r"(from|import) ray\b", source) and private_names(source)
    ]
    assert users == ["ray_internals.py"]


@pytest.mark.slow
def test_the_installed_ray_has_every_private_name_that_is_imported():
    for node in ast.walk(ast.parse((PACKAGE / "ray_internals.py").read_text())):
        if isinstance(node, ast.ImportFrom):
            for one in node.names:
                module = import_module(node.module)
                assert hasattr(module, one.name) or import_module(f"{node.module}.{one.name}")
