"""A YAML reader that accepts any common encoding, and reads no octal, sexagesimal or date."""

import re
from typing import Any

import yaml

from repsnet.errors import RepsNetError
from repsnet.text.decoding import decode

MAX_BYTES = 2**18
MAX_NESTING = 32
_MAX_VALUES = 100_000  # with every alias written out

_TAG = "tag:yaml.org,2002:"
_NOT_DECIMAL = re.compile(r"[-+]?0\d|.*:")  # YAML reads 010 as 8, and 1:30 as 90


class _Loader(yaml.SafeLoader):
    typed = True

    def resolve(self, kind: Any, value: Any, implicit: Any) -> Any:
        tag = super().resolve(kind, value, implicit)  # type: ignore[no-untyped-call]
        name = tag.removeprefix(_TAG)
        if name in ("int", "float", "bool") and (not self.typed or _NOT_DECIMAL.match(value)):
            return f"{_TAG}str"
        return f"{_TAG}str" if name == "timestamp" else tag


def read_yaml(
    data: bytes, source: str, *, typed: bool = True, list_key: str | None = None
) -> dict[str, object]:
    """A file's "key: value" lines. Unless `typed`, every value but null stays text.

    Given `list_key`, the file may be just the list that belongs under that key.
    """
    if len(data) > MAX_BYTES:
        raise RepsNetError(f"{source} is too large to be a settings file. Check the path.")
    if not (decoded := decode(data)):
        raise RepsNetError(f"{source} is not UTF-8, UTF-16 or Windows-1252 text. Save it as UTF-8.")
    try:
        loader = _Loader(decoded.text.replace("\xa0", " "))
        loader.typed = typed
        node = loader.get_single_node()
        if node is not None:
            _check(node)
        tree = loader.construct_document(node) if node else None
    except RecursionError:
        raise RepsNetError(f"{source} is nested too deeply to be a settings file.") from None
    except (yaml.YAMLError, ValueError, LookupError, AttributeError) as error:  # or a bad !!tag
        raise RepsNetError(f"{source} is not valid YAML: {_cause(error)}.") from None
    if list_key and not isinstance(tree, dict):
        return {list_key: tree}
    if not isinstance(tree, dict):
        raise RepsNetError(f'{source} holds no settings. Write them as "key: value" lines.')
    return tree


def _cause(error: Exception) -> str:
    if isinstance(error, yaml.MarkedYAMLError) and error.problem_mark and error.problem:
        where = f"line {error.problem_mark.line + 1}"
        if "character '\\t'" in error.problem:
            return f"{where} has a tab. Use spaces"
        return f"{where}: {error.problem[:200]}. Correct it"
    return f"{' '.join(str(error).split())[:200]}. Correct it"


def _check(root: yaml.Node) -> None:
    waiting, seen = [(root, 0)], 0
    while waiting:
        node, depth = waiting.pop()
        seen, line = seen + 1, f"line {node.start_mark.line + 1}"
        if depth > MAX_NESTING or seen > _MAX_VALUES:
            raise RecursionError
        if isinstance(node, yaml.SequenceNode):
            waiting += [(item, depth + 1) for item in node.value]
        elif isinstance(node, yaml.MappingNode):
            _check_keys([key for key, _ in node.value if isinstance(key, yaml.ScalarNode)])
            waiting += [(item, depth + 1) for pair in node.value for item in pair]
        elif getattr(node, "style", None) == '"' and re.search(r"[\x00-\x1f]", node.value):
            raise yaml.YAMLError(f'{line} has a backslash inside "double quotes"')


def _check_keys(keys: list[yaml.ScalarNode]) -> None:
    """Refuse a repeated key: YAML keeps only the last, which would silently lose a section."""
    names = set()
    for key in keys:
        if key.value in names:
            raise yaml.YAMLError(f'line {key.start_mark.line + 1} repeats "{key.value}"')
        names.add(key.value)
