"""What the chart renders, and that it agrees with the code."""

import json
import re

import pytest
import yaml

from tests.support.helm import CHART, helm, render, template
from tests.support.offline import gpuwarden
from webhook import __version__
from webhook.cli.main import main
from webhook.cli.serve import serve
from webhook.cluster.state import KINDS
from webhook.kinds.table import POLICY_KINDS
from webhook.kube.resources import RESOURCES
from webhook.manifests.webhook_config import BINDING_ENTRIES

pytestmark = pytest.mark.usefixtures("kube_bin")

EVERYTHING = {
    **{each: {"enabled": True} for each in ("certManager", "serviceMonitor", "alerts", "dashboard")},
    "networkPolicy": {"enabled": True, "from": [{"ipBlock": {"cidr": "192.0.2.0/24"}}]},
    "clientCertificate": {"caConfigMap": "api-server-ca", "names": ["kube-apiserver"]},
    "exemptNamespaces": ["monitoring"],
    "exemptNamespaceLabels": ["example.com/system", "tier=platform"],
    "bypassDeviceClasses": ["nic.example.com"],
    "viewPolicies": {"allUsers": True},
    "imagePullSecrets": [{"name": "pull"}],
    "tolerations": [{"operator": "Exists"}],
    "podAnnotations": {"note": "a: b"},
    "hostNetwork": True,
    "eviction": True,
}


def the(kind, objects, name="gpuwarden"):
    (found,) = (each for each in objects if (each["kind"], each["metadata"]["name"]) == (kind, name))
    return found


def webhooks(objects):
    return [entry for each in objects for entry in each.get("webhooks", ())]


def server(objects):
    return the("Deployment", objects)["spec"]["template"]["spec"]["containers"][0]


@pytest.mark.parametrize("values", [{}, EVERYTHING], ids=["defaults", "everything on"])
def test_it_lints_and_renders_the_same_every_time(values):
    helm("lint", "--strict", CHART, values=values)
    assert template(**values).stdout == template("--is-upgrade", **values).stdout


SETTINGS = {
    "defaults": ("gpuwarden", {}),
    "more of all": (
        "gpu-system",
        {
            "exemptNamespaces": ["monitoring", "123", "a-team"],
            "resourcePrefixes": ["habana.ai/", "example.com/fpga"],
            "exemptNamespaceLabels": ["tier=1", "example.com/system", "tier=", "NAMESPACE=true"],
            "bypassDeviceClasses": ["rdma", "nic.example.com"],
        },
    ),
    "repeats": (
        "kube-system",
        {
            "exemptNamespaces": ["kube-system", "x", "x"],
            "resourcePrefixes": ["nvidia.com/", "habana.ai/", "habana.ai/"],
            "exemptNamespaceLabels": ["a", "a"],
        },
    ),
    "one class": ("gpuwarden", {"bypassDeviceClasses": ["rdma", "rdma"]}),
}
FLAGS = {
    "exemptNamespaces": "--exempt",
    "resourcePrefixes": "--resource-prefix",
    "exemptNamespaceLabels": "--exempt-label",
    "bypassDeviceClasses": "--bypass-class",
}


@pytest.mark.parametrize(("namespace", "values"), SETTINGS.values(), ids=list(SETTINGS))
def test_it_installs_what_manifests_prints(tmp_path, namespace, values):
    flags = [f"{FLAGS[name]}={each}" for name, given in values.items() for each in given]
    flags += ["--url=https://localhost", "--cert-dir", tmp_path, "--namespace", namespace, "-o", "json"]
    printed = json.loads(gpuwarden("manifests", *flags).stdout)["items"]
    for entry in webhooks(printed):
        path = entry["clientConfig"]["url"].removeprefix("https://localhost")
        entry["clientConfig"] = {"service": {"namespace": namespace, "name": "gpuwarden", "port": 443, "path": path}}
    rendered = render(namespace=namespace, **values)
    rendered.remove(the("PriorityClass", rendered, "gpuwarden"))  # For the replicas, which `manifests` has none of.
    assert sum(each["kind"] in {obj["kind"] for obj in printed} for each in rendered) == len(printed)
    for obj in printed:
        twin = the(obj["kind"], rendered, obj["metadata"]["name"])
        assert twin | {"metadata": obj["metadata"]} == obj, "run `make generate`"


def test_it_leaves_to_the_server_what_the_server_writes():
    entries = webhooks(render())
    assert not any("caBundle" in entry["clientConfig"] for entry in entries)
    bindings = [entry for entry in entries if entry["name"] in BINDING_ENTRIES]
    assert [entry.keys() & {"rules", "matchConditions"} for entry in bindings] == [set(), set()]


def test_fail_open_covers_every_webhook():
    assert {entry["failurePolicy"] for entry in webhooks(render(failOpen=True))} == {"Ignore"}


def grants(role):
    return {
        (group, resource, verb)
        for rule in role["rules"]
        for group in rule["apiGroups"]
        for resource in rule["resources"]
        for verb in rule["verbs"]
    }


def test_it_may_watch_what_it_follows_and_no_more():
    followed = {(RESOURCES[kind].group, RESOURCES[kind].plural) for kind in (*KINDS, *POLICY_KINDS)}
    assert {grant[:2] for grant in grants(the("ClusterRole", render())) if grant[2] == "watch"} == followed


def test_the_role_for_viewing_reads_every_kind_and_is_bound_only_when_told():
    objects = render()
    kinds = [RESOURCES[kind] for kind in POLICY_KINDS]
    reading = {(kind.group, kind.plural, verb) for kind in kinds for verb in ("get", "list", "watch")}
    assert grants(the("ClusterRole", objects, "gpuwarden-view-policies")) == reading
    assert "gpuwarden-view-policies" not in [each["roleRef"]["name"] for each in objects if "roleRef" in each]


def test_no_permission_is_listed_twice():
    rules = [json.dumps(each, sort_keys=True) for each in the("ClusterRole", render())["rules"]]
    assert len(rules) == len(set(rules))


def test_it_may_evict_only_when_told():
    without, with_ = (grants(the("ClusterRole", render(eviction=each))) for each in (False, True))
    assert with_ - without == {("", "pods/eviction", "create"), ("", "pods", "delete")}


def test_beyond_its_namespace_it_may_delete_or_read_no_data_but_two_config_maps():
    rules = the("ClusterRole", render(eviction=False))["rules"]
    sensitive = {"*", "delete", "secrets", "configmaps"}
    found = [rule for rule in rules if sensitive & {*rule["apiGroups"], *rule["resources"], *rule["verbs"]}]
    assert [(rule["resources"], rule.get("resourceNames"), rule["verbs"]) for rule in found] == [
        (["configmaps"], ["cluster-autoscaler-status"], ["get"]),
        (["configmaps"], ["gpuwarden-card-hours"], ["list", "create", "patch", "delete"]),
    ]


def test_with_cert_manager_it_serves_the_mounted_secret_and_may_read_none():
    objects = render(**EVERYTHING)
    pod = the("Deployment", objects)["spec"]["template"]["spec"]
    mounts = {each["name"]: each["mountPath"] for each in server(objects)["volumeMounts"]}
    volumes = {mounts[each["name"]]: each for each in pod["volumes"]}
    flags = serve.make_context("serve", server(objects)["args"][1:], **main.context_settings).params
    certificate = the("Certificate", objects)["spec"]
    assert (flags["cert_secret"], flags["client_names"]) == (None, ("kube-apiserver",))
    assert list(map(str, flags["exempt_label"])) == EVERYTHING["exemptNamespaceLabels"]
    assert volumes[flags["cert_dir"]]["secret"] == {"secretName": certificate["secretName"]}
    assert volumes[flags["client_ca"].removesuffix("/ca.crt")]["configMap"] == {"name": "api-server-ca"}
    assert certificate["dnsNames"] == ["gpuwarden.gpuwarden.svc"]
    assert the("Issuer", objects, certificate["issuerRef"]["name"])
    for each in filter(lambda each: "webhooks" in each, objects):
        assert each["metadata"]["annotations"]["cert-manager.io/inject-ca-from"] == "gpuwarden/gpuwarden"
    assert "secrets" not in {resource for _, resource, _ in grants(the("Role", objects))}


IMAGES = {
    "the chart's version": ({}, f"gpuwarden:{__version__}"),
    "a tag": ({"repository": "team/warden", "tag": "next"}, "team/warden:next"),
    "a digest wins": ({"tag": "next", "digest": f"sha256:{'0' * 64}"}, f"gpuwarden@sha256:{'0' * 64}"),
}


@pytest.mark.parametrize(("image", "expected"), IMAGES.values(), ids=list(IMAGES))
def test_image(image, expected):
    assert server(render(image=image))["image"] == expected


BAD_VALUES = {
    "a misspelled key": ({"replica": 3}, "replica"),
    "no replicas": ({"replicas": 0}, "replicas"),
    "a quote in a prefix": ({"resourcePrefixes": ["it's/"]}, "resourcePrefixes"),
    "a glob for a namespace": ({"exemptNamespaces": ["team-*"]}, "exemptNamespaces"),
    "a selector for a label": ({"exemptNamespaceLabels": ["tier!=team"]}, "exemptNamespaceLabels"),
    "a glob for a class": ({"bypassDeviceClasses": ["nic.*"]}, "bypassDeviceClasses"),
    "client names without a CA": ({"clientCertificate": {"names": ["a"]}}, "caConfigMap"),
}


@pytest.mark.parametrize(("values", "named"), BAD_VALUES.values(), ids=list(BAD_VALUES))
def test_a_bad_value_is_refused_by_name(values, named):
    result = template(check=False, **values)
    assert result.returncode == 1
    assert named in result.stderr


def test_monitoring_files_arrive_whole():
    objects = render(**EVERYTHING)
    assert the("PrometheusRule", objects)["spec"] == yaml.safe_load((CHART / "files/alerts.yaml").read_text())
    dashboard = the("ConfigMap", objects, "gpuwarden-dashboard")["data"]["gpuwarden.json"]
    assert json.loads(dashboard) == json.loads((CHART / "files/dashboard.json").read_text())


def test_the_manual_names_every_value_and_alert():
    docs = CHART.parent.parent / "docs"
    manual = (docs / "reference/chart.md").read_text() + (docs / "reference/metrics.md").read_text()
    values = yaml.safe_load((CHART / "values.yaml").read_text())
    alerts = re.findall(r"alert: (\w+)", (CHART / "files/alerts.yaml").read_text())
    assert [name for name in (*values, *alerts) if f"`{name}" not in manual] == []
