"""Writes the reference and the JSON Schema from the code. `make generate` runs it, and a test keeps them current."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

from webhook.cli.main import main
from webhook.kinds.schema import editor_schema, spec_schema
from webhook.kinds.table import POLICY_KINDS
from webhook.policy.common import Spec

Json = dict[str, Any]

SHARED = tuple(Spec.model_fields)
TYPES = {"string": "text", "array": "list", "boolean": "true or false"}


def fields_page() -> Iterator[str]:
    yield "# Policy fields\n\nThis page lists every field of a policy's `spec`. `make generate` writes it."
    shapes: dict[str, str] = {}
    shared = spec_schema("DeviceLimit")
    yield "\n## Fields of every kind\n"
    yield from fields(shared | {"properties": {name: shared["properties"][name] for name in SHARED}}, shapes)
    for kind in POLICY_KINDS:
        schema = spec_schema(kind)
        yield f"\n## {kind}\n\n{one_line(schema['description'])}\n"
        specific = {name: each for name, each in schema["properties"].items() if name not in SHARED}
        yield from fields(schema | {"properties": specific}, shapes)


def commands_page() -> Iterator[str]:
    yield "# Commands\n\nThis page has the help of every command. `make generate` writes it from the code."
    root = click.Context(main, info_name="gpuwarden", terminal_width=110, **main.context_settings)
    for name in main.list_commands(root):
        command = main.get_command(root, name)
        assert command
        yield f"\n## gpuwarden {name}\n\n```text\n{command.get_help(click.Context(command, root, name))}\n```"


def fields(schema: Json, shapes: dict[str, str]) -> Iterator[str]:
    yield "| Field | Type | Default | Meaning |\n|---|---|---|---|"
    yield from rows(schema, "", shapes)


def rows(schema: Json, prefix: str, shapes: dict[str, str]) -> Iterator[str]:
    """`shapes` remembers the objects already spelled out, so that each is listed once."""
    for name, field in schema["properties"].items():
        inner, path = (field["items"], f"{prefix}{name}[]") if "items" in field else (field, prefix + name)
        first = shapes.setdefault(json.dumps(inner["properties"]), path) if "properties" in inner else path
        default = "required" if name in schema.get("required", ()) else default_of(field)
        kind = type_of(field) if first == path else f"as `{first}`"
        yield f"| `{prefix}{name}` | {kind} | {default} | {one_line(field.get('description', ''))} |"
        if "properties" in inner and first == path:
            yield from rows(inner, f"{path}.", shapes)


def default_of(field: Json) -> str:
    """Returns the default as YAML spells it, or nothing if the field has none."""
    default = field.get("default", "")
    return "" if default == "" else f"`{str(default).lower() if isinstance(default, bool) else default}`"


def type_of(field: Json) -> str:
    if "enum" in field:
        return ", ".join(f"`{value}`" for value in field["enum"] if value)
    if "format" in field:
        return "time"
    name = field["type"][0] if isinstance(field["type"], list) else field["type"]
    return "map" if isinstance(field.get("additionalProperties"), dict) else TYPES.get(name, name)


def one_line(text: str) -> str:
    return " ".join(text.split()).replace("|", "\\|")


def generated() -> dict[Path, str]:
    here = Path(__file__).parent
    return {
        here / "reference/fields.md": "\n".join(fields_page()) + "\n",
        here / "reference/commands.md": "\n".join(commands_page()) + "\n",
        here / "policy.schema.json": json.dumps(editor_schema(), indent=2) + "\n",
    }


if __name__ == "__main__":
    for file, text in generated().items():
        file.write_text(text)
