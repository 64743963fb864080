"""Messages as JSON, such that every value comes back.

protobuf writes the largest float32 as 3.4028235e+38, which is the shortest number that rounds to
it, and then refuses to read that as too large. Here it is written in full, and read either way.
"""

import json
import math
from typing import Any

from google.protobuf import json_format
from google.protobuf.message import Message

from maptools.support.settings_files import unique_keys

_LARGEST_FLOAT = 2.0**128 - 2.0**104
_ROUNDS_TO_INFINITY = 2.0**128 - 2.0**103


def to_dict(message: Message) -> dict[str, Any]:
    table = json_format.MessageToDict(message, preserving_proto_field_name=True)
    return dict(_with_floats_in_range(table, message.DESCRIPTOR))


def as_json(message: Message) -> dict[str, Any]:
    """Return a message for people: with snake_case names, its zeros, and numbers unquoted."""
    return json_format.MessageToDict(
        message,
        preserving_proto_field_name=True,
        always_print_fields_with_no_presence=True,
        unquote_int64_if_possible=True,
    )


def to_json(message: Message) -> str:
    return json.dumps(to_dict(message), indent=2)


def parse_dict(table: dict[str, Any], message: Message) -> None:
    """Merge `table` into `message`, or raise json_format.ParseError."""
    try:
        json_format.ParseDict(_with_floats_in_range(table, message.DESCRIPTOR), message)
    except (TypeError, ValueError, AttributeError, OverflowError, RecursionError) as error:
        raise json_format.ParseError(str(error)) from error


def parse_json(text: str, message: Message) -> None:
    try:
        table = json.loads(text, object_pairs_hook=unique_keys)
    except (ValueError, RecursionError) as error:
        raise json_format.ParseError(f"bad JSON: {error}") from error
    parse_dict(table, message)


def _with_floats_in_range(table: Any, descriptor: Any) -> Any:
    """Copy a message's table. What does not fit the schema is left for protobuf to refuse."""
    if not isinstance(table, dict):
        return table
    by_name, by_json_name = descriptor.fields_by_name, descriptor.fields_by_camelcase_name
    return {
        key: _in_range(value, by_name.get(key) or by_json_name.get(key))
        for key, value in table.items()
    }


def _in_range(value: Any, field: Any) -> Any:
    if field is None:
        return value
    if field.type == field.TYPE_FLOAT and isinstance(value, float):
        is_largest = _LARGEST_FLOAT < abs(value) < _ROUNDS_TO_INFINITY
        return math.copysign(_LARGEST_FLOAT, value) if is_largest else value
    if field.type not in (field.TYPE_FLOAT, field.TYPE_MESSAGE):
        return value
    if isinstance(value, list):
        return [_in_range(item, field) for item in value]
    kind = field.message_type
    if kind and kind.GetOptions().map_entry and isinstance(value, dict):
        return {key: _in_range(item, kind.fields_by_name["value"]) for key, item in value.items()}
    return _with_floats_in_range(value, kind) if kind else value
