"""Expands `$VARIABLES` in settings, which is how a setting refers to a secret."""

import os
from string import Template

from parl_schemas.errors import ConfigError


def expand_variables(key: str, text: str) -> tuple[str, list[str]]:
    """The text with its `$VARIABLES` filled in, and their values."""
    template = Template(text)
    if not template.is_valid() or not template.get_identifiers():
        # The message leaves the text out, since the text may be the secret itself.
        raise ConfigError(f'{key}: name an environment variable, as in "$API_TOKEN"')
    # A value that was read from a file often ends in a line break.
    values = {name: os.environ.get(name, "").strip() for name in template.get_identifiers()}
    for name, value in values.items():
        if not value:
            raise ConfigError(f"{key}: the environment variable {name} is not set")
    return template.substitute(values), list(values.values())
