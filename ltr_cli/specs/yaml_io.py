"""YAML in which `1e-3` is a number, `no` and `010` are text, and keys are unique."""

import re
from functools import lru_cache
from typing import Any

import yaml

from ltr_cli.core.errors import UserError

MAX_SPEC_BYTES = 1 << 20
MAX_VALUE_COUNT = 100_000
MAX_NESTING_DEPTH = 30
_MAX_LIBYAML_BYTES = 10_000  # A longer text could nest deeply enough to overflow the C stack.

type KeyPath = tuple[str, ...]
type LineNumbers = dict[KeyPath, int]

_SUPPORTED_TAGS = {f"tag:yaml.org,2002:{kind}" for kind in ("str", "seq", "map")}
_CONSTANTS = {"": None, "~": None, "null": None, "true": True, "false": False}
_INTEGER_PATTERN = r"[-+]?(0|[1-9][0-9]{0,30}(_[0-9]{3}){0,10})"
_FLOAT_PATTERN = rf"({_INTEGER_PATTERN}(\.[0-9]*)?|[-+]?\.[0-9]+)([eE][-+]?[0-9]+)?"


@lru_cache(4096)  # The specs of a sweep repeat the same few values.
def parse_scalar(text: str) -> Any:
    if text.lower() in _CONSTANTS:
        return _CONSTANTS[text.lower()]
    if re.fullmatch(_INTEGER_PATTERN, text):
        return int(text)
    return float(text) if re.fullmatch(_FLOAT_PATTERN, text) else text


def _is_learner(key_path: KeyPath) -> bool:
    """Whether `key_path` is `learners.NAME`, or that within a sweep's list of values."""
    return key_path[-2:-1] == ("learners",) or (
        key_path[-3:-2] == ("learners",) and key_path[-2].isdigit()
    )


class _NodeConverter:
    """Converts YAML nodes to Python values, and records the line number of each key."""

    def __init__(self, source: str) -> None:
        self.source = source
        self.value_count = 0
        self.line_numbers: LineNumbers = {}

    def _build_error(self, node: yaml.Node, message: str) -> UserError:
        return UserError(f"{self.source}, line {node.start_mark.line + 1}: {message}")

    def convert_node(self, node: yaml.Node, key_path: KeyPath) -> Any:
        self.value_count += 1
        if self.value_count > MAX_VALUE_COUNT or len(key_path) > MAX_NESTING_DEPTH:
            limits = f"{MAX_VALUE_COUNT:,} values, nested {MAX_NESTING_DEPTH} deep"
            raise self._build_error(node, f"a spec may hold at most {limits}")
        if node.tag not in _SUPPORTED_TAGS:
            raise self._build_error(node, f"the tag {node.tag} is not supported. Remove it")
        if isinstance(node, yaml.SequenceNode):
            return [
                self.convert_node(item, (*key_path, str(index)))
                for index, item in enumerate(node.value)
            ]
        if isinstance(node, yaml.MappingNode):
            return self._convert_mapping(node, key_path)
        if isinstance(node, yaml.ScalarNode) and node.style:  # Quoted.
            return node.value
        if not node.value and _is_learner(key_path):
            return {}  # `name:` is the default learner, whereas `name: null` drops the learner.
        return parse_scalar(node.value)

    def _convert_mapping(self, node: yaml.MappingNode, key_path: KeyPath) -> dict[str, Any]:
        merged_items: dict[str, Any] = {}
        explicit_items: dict[str, Any] = {}
        for key_node, value_node in node.value:
            if not isinstance(key_node, yaml.ScalarNode):
                raise self._build_error(key_node, "a key must be plain text")
            key = key_node.value
            if key in explicit_items:
                raise self._build_error(key_node, f"the key {key!r} is given twice. Remove one")
            self.line_numbers[(*key_path, key)] = key_node.start_mark.line + 1
            value = self.convert_node(value_node, (*key_path, key))
            if key == "<<" and not key_node.style and isinstance(value, dict):
                merged_items |= value
            else:
                explicit_items[key] = value
        return merged_items | explicit_items


def parse_yaml(
    text: str | bytes, source: str, use_libyaml: bool = False, root_key: str = ""
) -> tuple[Any, LineNumbers]:
    """Returns the content and the line number of each key.

    libyaml is faster, but its error messages are less specific. `root_key` is the dotted spec key
    of which `text` is the value.
    """
    if len(text) > MAX_SPEC_BYTES:
        raise UserError(f"{source} is over 1 MB, which is too large for a spec")
    use_libyaml = use_libyaml and yaml.__with_libyaml__ and len(text) < _MAX_LIBYAML_BYTES
    try:
        root = yaml.compose(text, yaml.CBaseLoader if use_libyaml else yaml.BaseLoader)
    except yaml.MarkedYAMLError as error:
        line_number = error.problem_mark.line + 1 if error.problem_mark else 1
        raise UserError(f"{source}, line {line_number}: not valid YAML: {error.problem}") from error
    except yaml.YAMLError as error:
        raise UserError(f"{source} is not UTF-8 text. Save it as UTF-8") from error
    except RecursionError as error:
        raise UserError(f"{source} is nested more than {MAX_NESTING_DEPTH} deep") from error
    if root is None:
        return None, {}
    converter = _NodeConverter(source)
    root_path = tuple(root_key.split(".")) if root_key else ()
    return converter.convert_node(root, root_path), converter.line_numbers


class _Dumper(yaml.SafeDumper):
    def represent_str(self, data: str) -> yaml.ScalarNode:
        style = None if isinstance(parse_scalar(data), str) and data.isprintable() else '"'
        return self.represent_scalar("tag:yaml.org,2002:str", data, style)

    def represent_list(self, data: Any) -> yaml.SequenceNode:
        return self.represent_sequence("tag:yaml.org,2002:seq", data, flow_style=True)


_Dumper.add_representer(str, _Dumper.represent_str)
_Dumper.add_representer(list, _Dumper.represent_list)


def dump_yaml(content: Any) -> str:
    return yaml.dump(content, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=100)
