"""Write advaudit/report/schema.json from the result types: `python -m tests.report.make_schema`."""

import json
from dataclasses import fields
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from pydantic import ConfigDict, TypeAdapter
from pydantic.json_schema import GenerateJsonSchema

import advaudit
from advaudit.results.curve import Curve
from advaudit.results.document import SCHEMA_VERSION
from advaudit.results.report import Inspection, Report

SCHEMA_FILE = Path(advaudit.__file__).parent / "report" / "schema.json"
RELEASED = json.loads(Path(__file__).with_name("report_v1.json").read_bytes())


class Generator(GenerateJsonSchema):
    """Describes values as `results.document` writes them."""

    def field_title_should_be_set(self, schema):
        return False

    def sort(self, value, parent_key=None):
        """Keep the order of the fields."""
        return value

    def dataclass_schema(self, schema):
        """Fields without a repr stay out of the JSON."""
        node = super().dataclass_schema(schema)
        for item in fields(schema["cls"]):
            if not item.repr:
                node["properties"].pop(item.name, None)
        return node

    def named_tuple_schema(self, schema):
        """A named tuple is written as an object."""
        properties = {field["name"]: self.generate_inner(field["schema"]) for field in schema["fields"]}
        return {"type": "object", "properties": properties, "required": list(properties)}

    def handle_invalid_for_json_schema(self, schema, error_info):
        """Arrays occur only in fields that the JSON leaves out."""
        return {}


def flatten(node, definitions, released):
    """Inline the references and merge the unions, so that a path in a report is a path in the schema.

    `released` is this place in a report of the first release. Fields that it lacks are not required.
    """
    node = dict(node)
    if reference := node.pop("$ref", None):
        return flatten(definitions[reference.rpartition("/")[2]] | node, definitions, released)
    if options := [flatten(option, definitions, released) for option in node.pop("anyOf", ())]:
        node = options[0] | {"type": [option["type"] for option in options]} | node
        if "null" not in node["type"]:
            node.pop("minimum", None)  # a class label may be negative
        elif "enum" in node:
            node["enum"] = [*node["enum"], None]
        return node
    if node.get("type") == "integer":
        node["minimum"] = 0
    if "prefixItems" in node:
        node["items"] = node.pop("prefixItems")[0]
    if "items" in node:
        node["items"] = flatten(node["items"], definitions, released[0] if released else None)
    if "properties" in node:
        node["properties"] = {
            name: flatten(child, definitions, (released or {}).get(name))
            for name, child in node["properties"].items()
        }
        node["required"] = [name for name in node["required"] if not released or name in released]
    if node.get("additionalProperties") is False:
        del node["additionalProperties"]  # later releases may add fields
    return {key: value for key, value in node.items() if key not in ("title", "default")}


def describe(result):
    """The schema of each JSON field of a result type."""
    config = ConfigDict(use_attribute_docstrings=True, arbitrary_types_allowed=True)
    adapter = TypeAdapter(list[result], config=config)
    adapter.rebuild(_types_namespace={"np": np, "NDArray": NDArray})
    definitions = adapter.json_schema(schema_generator=Generator)["$defs"]
    properties = definitions[result.__name__]["properties"]
    names = [item.name for item in fields(result) if item.repr]
    return {name: flatten(properties[name], definitions, RELEASED.get(name)) for name in names}


def schema_text():
    report, curve = describe(Report), describe(Curve)
    curve["curve"] = curve.pop("points")
    always = ["schema_version", *(item.name for item in fields(Inspection) if item.name in RELEASED)]
    version = {
        "description": "Rises only when a field is removed or changes its meaning.",
        "type": "integer",
        "const": SCHEMA_VERSION,
    }
    schema = {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "advaudit report",
        "description": "The output of `--json` for `advaudit bound`, `curve` and `inspect`. "
        "Later releases may add fields under the same schema_version.",
        "type": "object",
        "required": always,
        "if": {"required": ["curve"]},
        "then": {
            "required": [name for name in curve if name not in always],
            "properties": {name: node for name, node in curve.items() if name not in report},
        },
        "else": {
            "if": {"description": "An inspection has only facts besides.", "minProperties": len(always) + 2},
            "then": {"required": [name for name in report if name in RELEASED and name not in always]},
        },
        "properties": {"schema_version": version} | report | {"facts": describe(Inspection)["facts"]},
    }
    return json.dumps(schema, indent=2, ensure_ascii=False) + "\n"


if __name__ == "__main__":
    SCHEMA_FILE.write_text(schema_text(), "utf-8")
