"""Making the tools' schemas small, since many clients put the whole list in a model's context.

A published schema accepts all that the original does. The engine's models have the last word.
Arguments keep to the keywords that every major client takes.
"""

import json
from typing import Any

Schema = dict[str, Any]

# No sensible call comes near a greater maximum, and the engine's error states it.
_GREATEST_USEFUL_MAXIMUM = 10_000
_LONGEST_REPEATED_CHARS = 240
_MOST_LISTED_VALUES = 12  # every status, but not every warning's code
_MOST_REQUIRED_NAMES = 2  # within a result, where a longer list would repeat most names
# Gemini's API refuses the whole list of tools for one keyword that it does not know, such as
# `exclusiveMinimum` or `additionalProperties`.
_ARGUMENT_KEYWORDS = "type description enum items default minimum maximum minItems maxItems"


def for_arguments(original: Schema, tool: str, described: dict[str, str]) -> Schema:
    """An optional argument is described once. `described` has the tool that did so, and grows."""
    properties = {name: _argument(each) for name, each in original["properties"].items()}
    for name, schema in list(properties.items()):
        first = described.setdefault(json.dumps([name, schema]), tool)
        if first != tool and name not in original.get("required", ()):
            kept = {key: schema[key] for key in ("type", "items", "enum") if key in schema}
            properties[name] = kept | {"description": f"As in {first}."}
    required = {"required": original["required"]} if "required" in original else {}
    return {"type": "object", "properties": properties, **required}


def _argument(original: Schema) -> Schema:
    schema = {key.replace("exclusiveM", "m"): value for key, value in original.items()}
    if "items" in schema:
        schema["items"] = _argument(schema["items"])
    needless = schema.keys() - _ARGUMENT_KEYWORDS.split()
    if schema.get("default") in (None, "", []):  # some clients would send null back as "null"
        needless.add("default")
    if schema.get("minimum") == 0:
        needless.add("minimum")
    if schema.get("maximum", 0) > _GREATEST_USEFUL_MAXIMUM:
        needless.add("maximum")
    return {key: value for key, value in schema.items() if key not in needless}


def for_result(original: Schema, tool: str, described: dict[str, str]) -> Schema:
    """Names and types alone, and a field's own fields only in the first tool that has it."""
    shape = _shape(original, original.get("$defs", {}))
    for name, field in shape["properties"].items():
        text = json.dumps([name, field])
        if len(text) > _LONGEST_REPEATED_CHARS and described.setdefault(text, tool) != tool:
            shape["properties"][name] = {"type": field["type"]}
    return {"title": original["title"], **shape, "required": original["required"]}


def _shape(schema: Schema, definitions: dict[str, Schema]) -> Schema:
    if "$ref" in schema:
        return _shape(definitions[schema["$ref"].rpartition("/")[2]], definitions)
    if "anyOf" in schema:
        return _either([_shape(each, definitions) for each in schema["anyOf"]])
    shape: Schema = {"type": schema["type"]} if "type" in schema else {}
    if 0 < len(schema.get("required", ())) <= _MOST_REQUIRED_NAMES:
        shape["required"] = schema["required"]
    if 0 < len(schema.get("enum", ())) <= _MOST_LISTED_VALUES:
        shape["enum"] = schema["enum"]
    for key in ("items", "additionalProperties"):
        if isinstance(schema.get(key), dict):
            shape[key] = entry = _shape(schema[key], definitions)
            for field in entry.get("properties", {}).values():
                field.pop("enum", None)  # the same few would be listed again and again
    if fields := schema.get("properties"):
        shape["properties"] = {name: _shape(each, definitions) for name, each in fields.items()}
    return shape


def _either(choices: list[Schema]) -> Schema:
    match choices:
        case [{"type": str(kind)} as only, {"type": "null"}]:
            values = {"enum": [*only["enum"], None]} if "enum" in only else {}
            return only | {"type": [kind, "null"]} | values
        case [first, *others] if all("properties" in each for each in choices):
            # Any tool's result: the fields that all have. Each tool's own schema has the rest.
            shared = {
                name: field
                for name, field in first["properties"].items()
                if all(each["properties"].get(name) == field for each in others)
            }
            return {"type": "object", "properties": shared}
    return {"anyOf": choices}
