"""Reads a policy from YAML or a custom resource, and names every problem with it."""

import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from webhook.kinds.table import POLICY_KINDS
from webhook.model.decoding import Json
from webhook.model.errors import FieldError, FieldPath, InputError, did_you_mean, nearest
from webhook.policy.common import API_VERSION, Policy, Spec
from webhook.policy.policies import Policies
from webhook.quota.last_valid import record_in, records_of, with_last_valid

_TOP_LEVEL = ("apiVersion", "kind", "metadata", "spec", "status")
_NAME = re.compile(r"[a-z0-9]([-.a-z0-9]{0,251}[a-z0-9])?")
_MESSAGE_BY_ERROR_TYPE = {
    "missing": "is required",
    "model_type": "must be an object",
    "dict_type": "must be an object",
    "tuple_type": "must be a list",
    "string_type": "must be text; put it in quotes",
}


class PolicyError(InputError):
    def __init__(self, problems: list[FieldError]) -> None:
        super().__init__("; ".join(map(str, problems)))
        self.problems = problems


def is_policy(obj: Json) -> bool:
    """Return whether an object is meant as a policy, even if its kind or group is misspelled."""
    group, kind = str(obj.get("apiVersion")).partition("/")[0], str(obj.get("kind"))
    if kind == "Reservation":  # Other projects have a kind of this name.
        return "." not in group or nearest(group, [API_VERSION.partition("/")[0]]) is not None
    return kind in POLICY_KINDS or group.startswith("gpuwarden.")


def read_policy(obj: Json) -> Policy[Spec]:
    problems = list(_envelope_problems(obj))
    if (kind := POLICY_KINDS.get(str(obj.get("kind")))) is None:
        raise PolicyError(problems)
    written = _without_nulls(obj.get("spec"))
    written = {} if written is None else written
    try:
        spec = kind.spec.model_validate(written)
    except ValidationError as error:
        raise PolicyError([*problems, *(_problem(detail, kind.spec) for detail in error.errors())]) from None
    if problems:
        raise PolicyError(problems)
    metadata = obj["metadata"]
    uid, generation = metadata.get("uid", ""), metadata.get("generation", 0)
    return Policy(obj["kind"], str(metadata["name"]), spec, uid, generation, written)


def last_valid_version(obj: Json) -> Policy[Spec] | None:
    """Return the version that a stored policy's status keeps, or None if it keeps none that can be read."""
    record = record_in(obj)
    if record is None or (written := record.specs.get(obj["metadata"]["name"])) is None:
        return None
    try:
        return read_policy(obj | {"spec": written})
    except PolicyError:
        return None


def stored_policies(objects: Iterable[Json], warn: Callable[[str], None]) -> Policies:
    """Return the policies that a replica puts in force when it starts with these custom resources."""
    policies, records = [], {}
    for obj in objects:
        try:
            policy = read_policy(obj)
        except PolicyError as error:
            name = obj["metadata"].get("name") if isinstance(obj.get("metadata"), dict) else ""
            warn(f"{obj.get('kind')} {name} is invalid: {error}")
            if not name or (last_valid := last_valid_version(obj)) is None:
                continue
            policy = last_valid
        policies.append(policy)
        if policy.kind == "FairShare" and (record := record_in(obj)):
            records[policy.name] = record
    return with_last_valid(policies, records)


def after_edits(before: Policies, applied: Iterable[Policy[Spec]], deleted: Iterable[Policy[Spec]] = ()) -> Policies:
    """Return the policies in force after these applies and deletions. A broken tree keeps its last valid version."""
    by_name = {(policy.kind, policy.name): policy for policy in before}
    for policy in deleted:
        by_name.pop((policy.kind, policy.name), None)
    by_name |= {(policy.kind, policy.name): policy for policy in applied}
    return with_last_valid(by_name.values(), records_of(before, {}))


def _envelope_problems(obj: Json) -> Iterator[FieldError]:
    if obj.get("apiVersion") != API_VERSION:
        yield FieldError(("apiVersion",), f"must be {API_VERSION}")
    if not obj.get("kind"):
        yield FieldError(("kind",), f"is required, as one of {', '.join(POLICY_KINDS)}")
    elif (kind := str(obj["kind"])) not in POLICY_KINDS:
        yield FieldError(("kind",), f'"{kind}" is not a policy kind{did_you_mean(kind, POLICY_KINDS)}')
    metadata = obj.get("metadata")
    if not isinstance(metadata, dict) or not _NAME.fullmatch(str(metadata.get("name") or "")):
        yield FieldError(("metadata", "name"), "is required, in lowercase letters, digits, dashes and dots")
    for name in obj:
        if name not in _TOP_LEVEL:
            in_spec = kind in POLICY_KINDS and name in _fields_at(POLICY_KINDS[kind].spec, ())
            hint = "; it belongs under spec" if in_spec else did_you_mean(name, _TOP_LEVEL)
            yield FieldError((name,), f"unknown field{hint}")


def _problem(error: ErrorDetails, spec_type: type[Spec]) -> FieldError:
    path = error["loc"]
    cause = error.get("ctx", {}).get("error")
    if isinstance(cause, FieldError):
        return FieldError(("spec", *path, *cause.path), cause.problem)
    if error["type"] == "extra_forbidden":
        known = _fields_at(spec_type, path[:-1])
        hint = did_you_mean(str(path[-1]), known) or f"; known here: {', '.join(known)}"
        return FieldError(("spec", *path), f"unknown field{hint}")
    message = _MESSAGE_BY_ERROR_TYPE.get(error["type"]) or str(cause or error["msg"])
    return FieldError(("spec", *path), re.sub(r"^(Input|String|Tuple) should", "must", message))


def _fields_at(model: type[BaseModel], path: FieldPath) -> dict[str, Any]:
    fields = {field.alias or name: field.annotation for name, field in model.model_fields.items()}
    names = [step for step in path if isinstance(step, str)]
    return _fields_at(next(_models_in(fields[names[0]])), tuple(names[1:])) if names else fields


def _models_in(annotation: Any) -> Iterator[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in get_args(annotation):
        yield from _models_in(argument)


def _without_nulls(value: Any) -> Any:
    """Return the value without its null fields, since the API server too takes an empty `match:` as absent."""
    if isinstance(value, dict):
        return {key: _without_nulls(item) for key, item in value.items() if item is not None}
    return [_without_nulls(item) for item in value] if isinstance(value, list) else value
