"""Writes reference.md and sweeps/schema.json from the schema of sweep files: `make docs`."""

import json
import re
from pathlib import Path

import confshape
from confshape.sweep.file.spec import Spec
from confshape.sweep.networks.parameters import Parameters

DOCS = Path(__file__).parent
# Where each part of the schema stands in a file.
PLACES = {
    "Spec": "Top level",
    "Data": "`data`",
    "Metric": "`metric`",
    "ErrorLimit": "Each of `limits`",
    "Resources": "`resources`",
    "EarlyTerminate": "`early_terminate`",
    "Parameters": "`parameters`",
    "Augment": "`augment`",
    "UserMatrix": "`user_matrix`",
    "Costs": "`costs`",
    "Cell": "Each of `cells`",
}
TYPES = {"string": "text", "integer": "whole number", "boolean": "`true`, `false`", "object": "mapping"}
BOUNDS = {"minimum": "≥", "exclusiveMinimum": ">", "maximum": "≤", "exclusiveMaximum": "<"}


def page():
    parts = {}
    for model in (Spec, Parameters):
        schema = model.model_json_schema()
        parts |= schema.pop("$defs") | {model.__name__: schema}
    lines = [
        "# Sweep-file reference",
        "",
        "<!-- `make docs` writes this page from the schema. Edit the descriptions there. -->",
        "",
        "Every key of a [sweep file](sweep-file.md).",
    ]
    for name in sorted(parts, key=list(PLACES).index):
        lines += ["", f"## {PLACES[name]}", "", linked(parts[name]["description"]), ""]
        lines += ["| Key | Values | Default | Meaning |", "|---|---|---|---|"]
        for key, each in parts[name]["properties"].items():
            given = "required" if key in parts[name].get("required", ()) else default(each.get("default"))
            lines.append(f"| `{key}` | {values(each)} | {given} | {linked(each['description'])} |")
    return "\n".join(lines) + "\n"


def values(schema):
    if forms := schema.get("anyOf") or schema.get("oneOf"):
        return " or ".join(dict.fromkeys(values(each) for each in forms if each.get("type") != "null"))
    if "$ref" in schema:
        return f"[mapping](#{anchor(PLACES[schema['$ref'].rpartition('/')[2]])})"
    if names := schema.get("enum") or ([schema["const"]] if "const" in schema else None):
        return ", ".join(f"`{name}`" for name in names)
    if schema["type"] == "array":
        return f"list of {values(schema['items'])}" if "items" in schema else "pair"
    if isinstance(schema.get("additionalProperties"), dict):
        return f"a {values(schema['additionalProperties'])} under each class"
    # A seed's upper bound is only that of a machine word.
    bounds = [f"{sign} {schema[key]:,}" for key, sign in BOUNDS.items() if schema.get(key, 2**63) < 2**63]
    return f"{TYPES.get(schema['type'], schema['type'])} {', '.join(bounds)}".rstrip()


def default(value):
    if value is None or isinstance(value, list | dict):
        return ""
    if isinstance(value, str):
        return f"`{value}`"
    return f"`{json.dumps(value).removesuffix('.0')}`"


def anchor(heading):
    return re.sub(r"[^\w -]", "", heading).replace(" ", "-").lower()


def headings(path):
    """Each heading of a page, under its anchor."""
    prose = re.sub(r"```.*?```", "", path.read_text(encoding="utf-8"), flags=re.DOTALL)
    return {anchor(title): title for title in re.findall(r"^#+ (.*)", prose, re.MULTILINE)}


def linked(text):
    def link(found):
        titles = headings(DOCS / found[2])
        return f"[{titles[found[3]] if found[3] else next(iter(titles.values()))}]({found[1]})"

    return re.sub(r"docs/(([\w-]+\.md)(?:#([\w-]+))?)", link, " ".join(text.split()))


def files():
    schema = json.dumps(confshape.schema(), indent=1) + "\n"
    return {DOCS / "reference.md": page(), DOCS.parent / "sweeps" / "schema.json": schema}


if __name__ == "__main__":
    for path, text in files().items():
        path.write_text(text, encoding="utf-8")
