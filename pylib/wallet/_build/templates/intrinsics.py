"""Evaluates CloudFormation's functions as far as a template's own defaults allow."""

import re
from collections.abc import Callable
from typing import Any

from wallet._build.templates import credentials
from wallet._build.templates.drafts import Budget, Unresolved, as_text, joined, table

_PSEUDO = {"AWS::NoValue": None, "AWS::Partition": "aws", "AWS::URLSuffix": "amazonaws.com"}


class Intrinsics:
    """The parameters, mappings and conditions of `template`."""

    def __init__(self, template: dict[str, Any], region: str | None = None) -> None:
        self._template, self._budget = template, Budget()
        self._pseudo = _PSEUDO | ({"AWS::Region": region} if region else {})
        self._functions: dict[str, Callable[[Any], Any]] = {
            "Ref": self._ref,
            "Condition": self.holds,
            "Fn::Sub": self._sub,
            "Fn::Join": lambda a: joined(map(self._part, self.value(a[1])), self._part(a[0])),
            "Fn::Split": lambda a: self._part(a[1]).split(self._part(a[0])),
            "Fn::Select": lambda a: self.value(self.value(a[1])[int(self._part(a[0]))]),
            "Fn::FindInMap": self._find,
            "Fn::If": lambda a: self.value(a[1] if self.holds(a[0]) else a[2]),
            "Fn::Equals": lambda a: self._part(a[0]) == self._part(a[1]),
            "Fn::Not": lambda a: not self.value(a[0]),
            "Fn::And": lambda a: all(map(self.value, a)),
            "Fn::Or": lambda a: any(map(self.value, a)),
        }

    def text(self, node: Any) -> str | None:
        value = as_text(self.value(node))
        if found := re.search(r"\{\{resolve:([\w-]+):", value or ""):
            raise Unresolved(f"a value in AWS's {found[1]}", is_secret=found[1] != "ssm")
        return value

    def value(self, node: Any) -> Any:
        """`node` with any function at its top applied."""
        with self._budget.step():
            if not isinstance(node, dict) or len(node) != 1:
                return node
            [(name, arguments)] = node.items()
            if name not in self._functions:
                if name.startswith("Fn::"):
                    target = arguments if isinstance(arguments, list) else [arguments]
                    shown = ".".join(each for each in target if isinstance(each, str))
                    is_name = name in ("Fn::GetAtt", "Fn::ImportValue")
                    raise Unresolved(f"!{name[4:]} {shown if is_name else ''}".strip())
                return node
            try:
                return self._functions[name](arguments)
            except (LookupError, TypeError, ValueError):
                raise Unresolved(f"a {name} that cannot be evaluated") from None

    def holds(self, condition: Any) -> bool:
        conditions = table(self._template.get("Conditions"))
        if not isinstance(condition, str) or condition not in conditions:
            raise Unresolved("a condition that the template lacks")
        return self.value(conditions[condition]) in (True, "true")

    def _part(self, node: Any) -> str:
        return as_text(self.value(node)) or ""

    def _ref(self, name: str) -> Any:
        if name in self._pseudo:
            return self._pseudo[name]
        if (parameter := table(self._template.get("Parameters")).get(name)) is None:
            raise Unresolved(f"!Ref {name}")
        kind, default = str(table(parameter).get("Type")), table(parameter).get("Default")
        if table(parameter).get("NoEcho") == "true" or credentials.is_in(name, default):
            raise Unresolved(f"the secret parameter {name}", is_secret=True)
        if default is None:
            raise Unresolved(f"the parameter {name}, which has no default")
        # The default of such a parameter is only the name of its value.
        if kind.startswith("AWS::SSM::Parameter::Value"):
            raise Unresolved(f"the parameter {name}, which is in AWS's ssm")
        if kind.startswith(("CommaDelimitedList", "List<")):
            return [item.strip() for item in self._part(default).split(",")]
        return default

    def _sub(self, arguments: Any) -> str:
        text, own = [arguments, {}] if isinstance(arguments, str) else arguments

        def fill(name: str) -> str:
            if name.startswith("!"):
                return f"${{{name[1:]}}}"
            return self._part(table(own).get(name, {"Ref": name}))

        parts = re.split(r"\$\{([^${}]*)\}", self._part(text))
        return joined(fill(part) if index % 2 else part for index, part in enumerate(parts))

    def _find(self, arguments: list[Any]) -> Any:
        found = self._template.get("Mappings")
        for key in arguments[:3]:
            found = table(found).get(self._part(key))
        if credentials.is_in(name := self._part(arguments[2]), found):
            raise Unresolved(f"the mapping's {name}", is_secret=True)
        return self.value(arguments[3]["DefaultValue"]) if found is None else found
