"""The policy schema in the forms that others read: JSON Schema for editors, and CustomResourceDefinitions."""

from typing import Any

from webhook.kinds.table import POLICY_KINDS
from webhook.model.decoding import Json
from webhook.policy.common import API_VERSION

_BOUNDS = ("minimum", "maximum", "minLength", "maxLength", "maxItems")
_STRUCTURAL_KEYWORDS = ("description", "type", "enum", "pattern", *_BOUNDS, "required")
_PRESERVE = {"x-kubernetes-preserve-unknown-fields": True}


def spec_schema(kind: str) -> Json:
    """Return the JSON Schema of a kind's `spec`, with no references left in it."""
    schema = POLICY_KINDS[kind].spec.model_json_schema()
    return _inlined(schema, schema.get("$defs", {}))


def editor_schema() -> Json:
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": f"{API_VERSION} policy",
        "type": "object",
        "required": ["apiVersion", "kind", "metadata"],
        "properties": {
            "apiVersion": {"const": API_VERSION},
            "kind": {"enum": list(POLICY_KINDS)},
            "metadata": {"type": "object", "required": ["name"]},
            "spec": {"type": "object"},
            "status": {"type": "object"},
        },
        "additionalProperties": False,
        "allOf": [
            {"if": {"properties": {"kind": {"const": kind}}}, "then": {"properties": {"spec": spec_schema(kind)}}}
            for kind in POLICY_KINDS
        ],
    }


def definition(kind: str) -> Json:
    """Return the CustomResourceDefinition of a policy kind."""
    plural = POLICY_KINDS[kind].plural
    group, _, version = API_VERSION.partition("/")
    spec = _structural(spec_schema(kind))
    conditions = ((name, f'.status.conditions[?(@.type=="{name}")].status') for name in ("Ready", "Matched"))
    columns = (("Mode", ".spec.mode"), *POLICY_KINDS[kind].columns.items(), *conditions)
    printed = [{"name": name, "type": "string", "jsonPath": path} for name, path in columns]
    printed.append({"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"})
    properties = {"spec": spec, "status": {"type": "object", **_PRESERVE}}
    served = {
        "name": version,
        "served": True,
        "storage": True,
        "subresources": {"status": {}},
        "additionalPrinterColumns": printed,
        "schema": {"openAPIV3Schema": {"type": "object", "description": spec["description"], "properties": properties}},
    }
    names = {"kind": kind, "plural": plural, "singular": kind.lower(), "categories": ["gpuwarden"]}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.{group}", "labels": {"app.kubernetes.io/name": "gpuwarden"}},
        "spec": {"group": group, "scope": "Cluster", "names": names, "versions": [served]},
    }


def _inlined(schema: Json, definitions: Json) -> Json:
    keywords = {key: value for key, value in schema.items() if key not in ("$defs", "$ref", "anyOf", "title")}
    if keywords.get("default", "") in (None, []):
        del keywords["default"]
    if "$ref" in schema:
        return _inlined(definitions[schema["$ref"].rpartition("/")[2]], definitions) | keywords
    if "anyOf" in schema:
        (non_null,) = (branch for branch in schema["anyOf"] if branch != {"type": "null"})
        return _inlined(non_null, definitions) | keywords
    for key in ("items", "additionalProperties"):
        if isinstance(keywords.get(key), dict):
            keywords[key] = _inlined(keywords[key], definitions)
    if "properties" in keywords:
        keywords["properties"] = {name: _inlined(field, definitions) for name, field in keywords["properties"].items()}
    return keywords


def _structural(schema: Json) -> Json:
    """Return a JSON Schema as the structural schema that a CRD needs.

    Unknown fields are preserved, so that a misspelling is reported instead of silently dropped.
    """
    result: dict[str, Any] = {key: schema[key] for key in _STRUCTURAL_KEYWORDS if key in schema}
    if isinstance(schema.get("type"), list):
        # A structural schema has one type for each field, and numbers may come quoted.
        either = {"x-kubernetes-int-or-string": True} if "integer" in schema["type"] else _PRESERVE
        return {key: value for key, value in result.items() if key == "description"} | either
    if "items" in schema:
        result["items"] = _structural(schema["items"])
    if "properties" in schema:
        result["properties"] = {name: _structural(field) for name, field in schema["properties"].items()}
    if isinstance(schema.get("additionalProperties"), dict):
        result["additionalProperties"] = _structural(schema["additionalProperties"])
    elif schema.get("type") == "object":
        result |= _PRESERVE
    if schema.get("default") == "Enforce":
        result["default"] = "Enforce"
    return result
