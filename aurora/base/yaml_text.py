"""Writing settings as text, with the comments that they were read with."""

from io import StringIO
from typing import Any

from ruamel.yaml import YAML


def settings_yaml(content: Any) -> str:
    """No line is folded, and an absent value is written `null`, as a user would write it."""
    yaml, text = YAML(), StringIO()
    yaml.width = 200
    yaml.representer.add_representer(
        type(None), lambda dumper, _: dumper.represent_scalar("tag:yaml.org,2002:null", "null")
    )
    yaml.dump(content, text)
    return text.getvalue()
