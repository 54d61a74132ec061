"""The rule against NVIDIA_VISIBLE_DEVICES, by which NVIDIA's runtime hands out GPUs that the pod never requested."""

from collections.abc import Container, Iterator
from itertools import islice
from typing import Any, NamedTuple

import msgspec

from webhook.model.budget import Pause, paced
from webhook.model.decoding import Json, Partial, decode
from webhook.model.errors import FieldPath
from webhook.policy.common import Policy
from webhook.policy.device_limit import DeviceLimit
from webhook.rules.attributes import MOST_OF_ONE_CODE, Attributes, Finding
from webhook.rules.device_scope import DeviceScope

VARIABLE = "NVIDIA_VISIBLE_DEVICES"
HARMLESS = ("", "void", "none")
CONTAINER_LISTS = ("initContainers", "containers", "ephemeralContainers")

_VARIABLE_BYTES = VARIABLE.encode()


class _Variable(Partial):
    name: str = ""
    value: Any = None
    value_from: Any = None


class _SecurityContext(Partial):
    privileged: bool | None = None


class _Container(Partial):
    name: str = ""
    env: tuple[_Variable, ...] = ()
    security_context: _SecurityContext | None = None


class _Spec(Partial):
    init_containers: tuple[_Container, ...] = ()
    containers: tuple[_Container, ...] = ()
    ephemeral_containers: tuple[_Container, ...] = ()


class ExposingVariable(NamedTuple):
    container: str
    path: FieldPath
    is_privileged: bool


def exposures(pod: Json, pause: Pause = None) -> Iterator[ExposingVariable]:
    """Yield each container that exposes devices through the variable, with the field that sets it."""
    spec = decode(pod["spec"], _Spec, ("spec",))
    groups = spec.init_containers, spec.containers, spec.ephemeral_containers
    for group, containers in zip(CONTAINER_LISTS, groups, strict=True):
        for index, container in enumerate(paced(containers, pause)):
            for position, variable in enumerate(paced(container.env, pause)):
                if variable.name == VARIABLE and (variable.value_from or variable.value not in (None, *HARMLESS)):
                    is_privileged = bool(container.security_context and container.security_context.privileged)
                    yield ExposingVariable(container.name, ("spec", group, index, "env", position), is_privileged)


def validate_ephemeral(attrs: Attributes) -> Iterator[Finding]:
    """Judge only the containers that are being added."""
    assert attrs.pod
    old_containers = {exposure.container for exposure in exposures(attrs.request["oldObject"], attrs.budget.pause)}
    for policy in attrs.context.policies.of(DeviceLimit):
        scope = attrs.context.scope(policy.spec.devices)
        if attrs.matches(policy, on_error=True) and scope.includes(attrs.pod):
            yield from exposed_devices(policy, scope, attrs, old_containers)


def exposed_devices(
    policy: Policy[DeviceLimit], scope: DeviceScope, attrs: Attributes, old_containers: Container[str] = ()
) -> list[Finding]:
    """Return a finding for each container that sets the variable, except those in `old_containers`.

    NVIDIA's device plugin, exporter and validators set it and ask for no device. To refuse them would take every
    GPU away, so such a pod is only warned if it is a DaemonSet's or the container is privileged.
    """
    if not (scope.covers_nvidia(attrs.budget) and policy.spec.has_caps):
        return []
    # Searching the text is several times quicker than reading every variable, and hardly any pod has this one.
    if _VARIABLE_BYTES not in msgspec.json.encode(attrs.obj["spec"]):
        return []
    problem = f"sets {VARIABLE}, which exposes devices that no cap counts"
    remedy = "remove it: the driver sets it for you"
    assert attrs.pod
    wants_devices, is_daemon = attrs.pod.spec.wants_devices, attrs.kind == "DaemonSet" or attrs.pod.is_daemon

    def refuses(exposure: ExposingVariable) -> bool:
        return wants_devices or not (is_daemon or exposure.is_privileged)

    new_exposures = (
        exposure for exposure in exposures(attrs.obj, attrs.budget.pause) if exposure.container not in old_containers
    )
    return [
        Finding(
            policy,
            "visible-devices",
            f'container "{exposure.container}" {problem}',
            remedy,
            exposure.path,
            refuses(exposure),
        )
        for exposure in islice(sorted(new_exposures, key=refuses, reverse=True), MOST_OF_ONE_CODE)
    ]
