"""Values from the environment, and keeping them out of what a server says back."""

import os
import re
from string import Template
from typing import Any

from parl_schemas.errors import ConfigError

# A shorter value, such as "1" or "UTC", would blank out ordinary words.
_SHORTEST = 6


class Secrets:
    def __init__(self) -> None:
        self._values: list[str] = []

    def read(self, key: str, text: str) -> str:
        """The text is a variable's name, or has `$VARIABLES` in it."""
        template = Template(text)
        if template.is_valid() and (names := template.get_identifiers()):
            return template.substitute({name: self._variable(key, name) for name in names})
        return self._variable(key, text)

    def _variable(self, key: str, variable: str) -> str:
        value = os.environ.get(variable)
        if not value:
            if re.fullmatch(r"[A-Z][A-Z\d]{0,15}(_+[A-Z\d]{1,16})*", variable):
                raise ConfigError(f"{key}: the environment variable {variable} is not set")
            # It may be the secret itself, written where its variable's name goes.
            raise ConfigError(f"{key} must name an environment variable that is set")
        # The last word alone is the secret of "Bearer abc".
        self.keep(value.strip(), *value.split()[-1:])
        return value

    def keep(self, *values: str) -> None:
        self._values += [value for value in values if len(value) >= _SHORTEST]
        self._values.sort(key=len, reverse=True)

    def hide(self, text: str) -> str:
        for value in self._values:
            text = text.replace(value, "***")
        return text

    def hide_in_schema(self, node: Any, remark: bool = False) -> Any:
        """Only in the keywords that are remarks, as the others decide which calls are valid."""
        if isinstance(node, dict):
            remarks = ("title", "description", "default", "examples")
            return {k: self.hide_in_schema(v, remark or k in remarks) for k, v in node.items()}
        if isinstance(node, list):
            return [self.hide_in_schema(item, remark) for item in node]
        return self.hide(node) if remark and isinstance(node, str) else node
