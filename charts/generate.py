"""Writes the chart's version, and its CRDs and admission configuration from the code behind `gpuwarden manifests`."""

import re
from pathlib import Path

from webhook import __version__
from webhook.adapters.table import SUSPENDABLE_KINDS, WATCHED_KINDS, WORKLOAD_KINDS
from webhook.cli.manifests import as_yaml, definitions
from webhook.manifests.admission_policies import exempt_labels_policy, queue_marks_policy, reserved_names_policy
from webhook.manifests.guard_pod import guard_priority_class
from webhook.manifests.stand_in import stand_in_priority_class
from webhook.manifests.webhook_config import RESOURCE_PREFIXES, webhook_configurations
from webhook.model.decoding import Json
from webhook.rules.exemptions import NO_EXEMPTIONS, ExemptLabel

CHART = Path(__file__).parent / "gpuwarden"
FILES = CHART / "files"
HEADER = "# Written by `make generate`. Do not edit.\n"
MORE_PREFIXES, CLASSES, LABELS, NAMESPACE = "MORE", "CLASSES", "LABELS", "NAMESPACE"
"""Mark where the templates put `resourcePrefixes`, `bypassDeviceClasses`, `exemptNamespaceLabels` and the namespace."""


def _client(path: str) -> Json:
    return {"service": {"name": "gpuwarden", "port": 443, "path": path}}


def _workload_rules() -> list[Json]:
    rules: dict[tuple[str, tuple[str, ...]], list[str]] = {}
    for kind in WATCHED_KINDS:
        verbs = ("get", "list", "watch", "patch") if kind in SUSPENDABLE_KINDS else ("list", "watch")
        rules.setdefault((WORKLOAD_KINDS[kind].group, verbs), []).append(WORKLOAD_KINDS[kind].plural)
    rules["batch", ("patch",)] = ["jobs/status"]  # To clear the start time of a suspended Job.
    return [
        {"apiGroups": [group], "resources": plurals, "verbs": list(verbs)} for (group, verbs), plurals in rules.items()
    ]


def _write_version() -> None:
    metadata = CHART / "Chart.yaml"
    metadata.write_text(re.sub(r"(?m)^(version|appVersion): .*", rf"\1: {__version__}", metadata.read_text()))


def main() -> None:
    _write_version()
    contents = {f"crds/{crd['spec']['names']['plural']}.yaml": crd for crd in definitions()}
    contents["webhooks.yaml"] = {
        "builtInPrefixes": list(RESOURCE_PREFIXES),
        "configurations": webhook_configurations(_client, NO_EXEMPTIONS, [MORE_PREFIXES], [CLASSES]),
    }
    contents["admission-policies.yaml"] = {
        "queueMarks": queue_marks_policy(),
        "exemptLabels": exempt_labels_policy([ExemptLabel(LABELS, None)], NAMESPACE),
        "reservedNames": reserved_names_policy([CLASSES]),
    }
    contents["priority-classes.yaml"] = [guard_priority_class(), stand_in_priority_class()]
    contents["workload-rules.yaml"] = _workload_rules()
    (FILES / "crds").mkdir(exist_ok=True)
    for name, content in contents.items():
        (FILES / name).write_text(HEADER + as_yaml([content]))


if __name__ == "__main__":
    main()
