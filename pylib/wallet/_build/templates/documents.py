"""Reads a template's YAML or JSON within limits, as dicts, lists, strings and None.

A number stays the text that its author wrote, since 1.10 and 007 are values of variables.
"""

import json
from pathlib import Path
from typing import Any

import yaml

from wallet._errors import WalletError
from wallet._system.text import read_text

MAX_DEPTH = 64
# With each alias counted as all that it stands for.
MAX_VALUES = 100_000
_TAGS = "tag:yaml.org,2002:"


def read(file: Path) -> Any:
    text = read_text(file)
    too_deep = WalletError(f"{file} is nested over {MAX_DEPTH} deep")
    try:
        if file.suffix == ".json":
            tree = json.loads(text, parse_int=str, parse_float=str, parse_constant=str)
            return _Walk(file).of_json(tree, 0)
        _check_nesting(file, text)
        # Composing builds no Python object, whatever the tags say.
        root = yaml.compose(text, yaml.CSafeLoader)
        return root and _Walk(file).of_yaml(root, 0)
    except RecursionError:
        raise too_deep from None
    except json.JSONDecodeError as error:
        raise WalletError(f"{file}, line {error.lineno}: not JSON: {error.msg}") from None
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        problem = " ".join(filter(None, (error.context, error.problem)))
        raise WalletError(f"{file}{line}: not YAML: {problem:.200}") from None
    except yaml.YAMLError as error:
        raise WalletError(f"{file}: not YAML: {str(error).splitlines()[0]:.200}") from None


def _check_nesting(file: Path, text: str) -> None:
    """The parser needs no stack, but the composer would overflow C's."""
    walk, depth = _Walk(file), 0
    for event in yaml.parse(text, yaml.CSafeLoader):
        depth += isinstance(event, yaml.CollectionStartEvent)
        depth -= isinstance(event, yaml.CollectionEndEvent)
        if isinstance(event, yaml.NodeEvent):
            walk.count(depth)


class _Walk:
    def __init__(self, file: Path) -> None:
        self._file, self._values = file, 0

    def count(self, depth: int) -> None:
        self._values += 1
        if depth > MAX_DEPTH:
            raise WalletError(f"{self._file} is nested over {MAX_DEPTH} deep")
        if self._values > MAX_VALUES:
            raise WalletError(f"{self._file} has over {MAX_VALUES:,} values, aliases included")

    def of_json(self, value: Any, depth: int) -> Any:
        self.count(depth)
        if isinstance(value, dict):
            return {key: self.of_json(item, depth + 1) for key, item in value.items()}
        if isinstance(value, list):
            return [self.of_json(item, depth + 1) for item in value]
        return str(value).lower() if isinstance(value, bool) else value

    def of_yaml(self, node: yaml.Node, depth: int) -> Any:
        self.count(depth)
        value: Any = node.value
        if isinstance(node, yaml.MappingNode):
            value = self._mapping(node, depth)
        elif isinstance(node, yaml.SequenceNode):
            value = [self.of_yaml(item, depth + 1) for item in node.value]
        elif node.tag == f"{_TAGS}null":
            value = None
        elif node.tag == f"{_TAGS}bool" and value.lower() in ("true", "false"):
            value = value.lower()
        if not node.tag.startswith("!"):
            return value
        # CloudFormation's short form of a function.
        name = node.tag[1:]
        return {name if name in ("Ref", "Condition") else f"Fn::{name}": value}

    def _mapping(self, node: yaml.MappingNode, depth: int) -> dict[str, Any]:
        own: dict[str, Any] = {}
        merged: dict[str, Any] = {}
        for key, item in node.value:
            value, place = (
                self.of_yaml(item, depth + 1),
                f"{self._file}, line {key.start_mark.line + 1}",
            )
            if key.tag == f"{_TAGS}merge":
                for other in value if isinstance(value, list) else [value]:
                    if not isinstance(other, dict):
                        raise WalletError(f"{place}: << needs a mapping")
                    merged = other | merged
            elif not isinstance(key, yaml.ScalarNode):
                raise WalletError(f"{place}: a key must be text. Is this still a Jinja template?")
            elif key.value in own:
                raise WalletError(f"{place}: the key {key.value!r:.80} is there twice")
            else:
                own[key.value] = value
        return merged | own
