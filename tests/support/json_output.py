"""Reads what --json prints, and holds it to docs/json.schema.json."""

import functools
import json
from pathlib import Path

import jsonschema

SCHEMA = Path(__file__).resolve().parents[2] / "docs/json.schema.json"


def _closed(part):
    """The schema leaves room for later keys. Today's program must print none that it lacks."""
    return {"additionalProperties": False, **part} if "properties" in part else part


@functools.cache
def _validator(definition):
    definitions = json.loads(SCHEMA.read_text(), object_hook=_closed)["$defs"]
    return jsonschema.Draft202012Validator({"$ref": f"#/$defs/{definition}", "$defs": definitions})


def _without_repeats(pairs):
    assert len(dict(pairs)) == len(pairs), f"a key comes twice: {pairs}"
    return dict(pairs)


def _refuse(constant):
    raise AssertionError(f"{constant} is not JSON")


def checked_json(text, definition):
    """`definition` is the schema's name for a command, such as "exits_report"."""
    found = json.loads(text.encode(), object_pairs_hook=_without_repeats, parse_constant=_refuse)
    _validator(definition).validate(found)
    return found
