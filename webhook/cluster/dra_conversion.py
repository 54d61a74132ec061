"""The conversion of older resource.k8s.io objects to v1."""

from typing import Any

from webhook.cluster.known_kinds import DRA_GROUP, kind_of
from webhook.model.decoding import Json
from webhook.model.dra.claims import SPEC_PATHS
from webhook.model.errors import FieldError


def as_v1(obj: Json) -> Json:
    """Return the object as the API server would hand it to a v1 client."""
    kind = kind_of(obj)
    group, _, version = obj["apiVersion"].rpartition("/")
    if group != DRA_GROUP or version == "v1" or kind in ("", "DeviceTaintRule"):
        return obj
    if version not in ("v1beta1", "v1beta2"):
        raise FieldError(("apiVersion",), f"{DRA_GROUP}/{version} is not supported; use v1, v1beta2 or v1beta1")
    if version == "v1beta1" and kind == "ResourceSlice":
        obj = _with_each(obj, ("spec", "devices"), _without_basic)
    elif version == "v1beta1" and kind in SPEC_PATHS:
        obj = _with_each(obj, (*SPEC_PATHS[kind], "devices", "requests"), _with_exactly)
    return obj | {"apiVersion": f"{DRA_GROUP}/v1"}


def _with_each(value: Any, path: tuple[str, ...], convert: Any) -> Any:
    """Return a copy with each object in the list at `path` converted. Malformed parts are left for the reader."""
    if not path:
        return [convert(item) if isinstance(item, dict) else item for item in value] if type(value) is list else value
    if isinstance(value, dict) and path[0] in value:
        return value | {path[0]: _with_each(value[path[0]], path[1:], convert)}
    return value


def _without_basic(device: Json) -> Json:
    basic = device.get("basic")
    return {key: value for key, value in device.items() if key != "basic"} | basic if type(basic) is dict else device


def _with_exactly(request: Json) -> Json:
    v1_fields = {key: request[key] for key in ("name", "firstAvailable", "exactly") if request.get(key)}
    if "firstAvailable" in v1_fields or "exactly" in v1_fields:
        return v1_fields
    return v1_fields | {
        "exactly": {key: value for key, value in request.items() if key not in ("name", "firstAvailable")}
    }
