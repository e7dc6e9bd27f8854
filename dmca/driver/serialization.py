"""Values as strict JSON, with explicit type tags for what JSON lacks. No pickle is involved."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

TYPE_KEY = "$type"


def tag_value(tag: str, value: Any) -> dict[str, Any]:
    return {TYPE_KEY: tag, "value": value}


def encode_json(value: Any, encode_object: Callable[[Any], Any]) -> Any:
    """Convert `value` to JSON types, calling `encode_object` for all but built-in containers."""
    if isinstance(value, np.generic):
        return encode_object(value)
    if isinstance(value, float) and not math.isfinite(value):
        return tag_value("float", str(value))
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, list):
        return [encode_json(item, encode_object) for item in value]
    if type(value) is tuple:
        return tag_value("tuple", encode_json(list(value), encode_object))
    if not isinstance(value, Mapping):
        return encode_object(value)
    if TYPE_KEY not in value and all(isinstance(key, str) for key in value):
        return {key: encode_json(item, encode_object) for key, item in value.items()}
    return tag_value("mapping", encode_json([list(item) for item in value.items()], encode_object))


def decode_json(encoded: Any, decode_object: Callable[[str, Any], Any]) -> Any:
    """Invert `encode_json`, calling `decode_object(tag, value)` for tags that it does not write."""
    if isinstance(encoded, list):
        return [decode_json(item, decode_object) for item in encoded]
    if not isinstance(encoded, dict):
        return encoded
    if TYPE_KEY not in encoded:
        return {key: decode_json(item, decode_object) for key, item in encoded.items()}
    tag, value = encoded[TYPE_KEY], encoded["value"]
    if constructor := {"float": float, "tuple": tuple, "mapping": dict}.get(tag):
        return constructor(decode_json(value, decode_object))
    return decode_object(tag, value)
