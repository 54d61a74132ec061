import json
from pathlib import Path

import pytest

from tests.support.builders import I915, NAMESPACE, claim, container, pod, policy, request, workload
from tests.support.offline import gpuwarden, write

EXAMPLES = Path(__file__).parents[2] / "policies"


@pytest.fixture
def cap(tmp_path):
    return write(tmp_path / "cap.yaml", policy("DeviceLimit", "cap", maxPerPod=1))


def verdicts(*args, stdin=None):
    return json.loads(gpuwarden("check", "-o", "json", *args, stdin=stdin).stdout)


def test_text_says_what_and_where(cap, tmp_path):
    manifest = tmp_path / "pod.yaml"
    manifest.write_text(
        f"apiVersion: v1\nkind: Pod\nmetadata: {{name: big}}\n"
        f"spec:\n  containers:\n  - name: main\n    resources:\n      limits:\n        {I915}: 2\n"
    )
    run = gpuwarden("check", "-p", cap, manifest)
    assert run.exit_code == 1
    assert run.stdout.splitlines() == [
        "denied   Pod default/big",
        f'         DeviceLimit "cap": [pod-cap] the pod asks for 2 devices (2 {I915}), maxPerPod is 1 '
        "(ask for fewer, or split the work across pods)",
        f"           at {manifest}:9, spec.containers[0].resources.limits.{I915}",
        "",
        "1 checked, 1 denied",
    ]


def test_json_has_one_entry_for_each_object_in_the_order_given(cap, tmp_path):
    other = {"apiVersion": "v1", "kind": "Service", "metadata": {"name": "web"}}
    objects = pod(claims=["a", "b"]), other, claim(name="a"), claim(name="b"), workload("CronJob", pod(gpus=2))
    found = verdicts("-p", cap, write(tmp_path / "all.yaml", *objects))
    assert [(each["kind"], each["allowed"]) for each in found] == [
        ("Pod", False),
        ("Service", True),
        ("ResourceClaim", True),
        ("ResourceClaim", True),
        ("CronJob", False),
    ]
    assert found[1] == {
        "kind": "Service",
        "namespace": "",
        "name": "web",
        "allowed": True,
        "checked": True,
        "violations": [],
        "warnings": [],
        "audited": [],
        "object": other,
    }
    assert (
        found[4]["violations"][0]["field"]
        == f"spec.jobTemplate.spec.template.spec.containers[0].resources.limits.{I915}"
    )


def test_standard_input_and_older_claims(cap):
    beta = claim({"name": "gpu", "deviceClassName": "gpu.intel.com", "count": "2"}) | {
        "apiVersion": "resource.k8s.io/v1beta1"
    }
    (found,) = verdicts("-p", cap, "-", stdin=json.dumps(beta))
    assert [each["code"] for each in found["violations"]] == ["pod-cap"]


SETTINGS = {
    "a LimitRange": {
        "apiVersion": "v1",
        "kind": "LimitRange",
        "metadata": {"name": "a", "namespace": NAMESPACE},
        "spec": {"limits": [{"type": "Container", "default": {I915: 1}}]},
    },
    "a RuntimeClass": {
        "apiVersion": "node.k8s.io/v1",
        "kind": "RuntimeClass",
        "metadata": {"name": "vm"},
        "overhead": {"podFixed": {I915: 1}},
    },
}


@pytest.mark.parametrize("setting", SETTINGS.values(), ids=list(SETTINGS))
def test_gpus_that_the_api_server_adds_count(cap, tmp_path, setting):
    manifest = write(tmp_path / "pod.yaml", pod(container(gpus=1), container("logs"), runtimeClassName="vm"))
    assert gpuwarden("check", "-p", cap, manifest).exit_code == 0
    assert gpuwarden("check", "-p", cap, "-c", write(tmp_path / "cluster.yaml", setting), manifest).exit_code == 1


BAD_MANIFESTS = {
    "half a GPU": (pod(gpus="500m"), "must be a whole number of devices, not 500m"),
    "no quantity": (pod(gpus="two"), '"two" is not a quantity'),
    "text for a list": (pod(containers="main"), "spec.containers: expected array, got str"),
    "no template": (
        {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "a"}, "spec": {}},
        "spec.template: is required",
    ),
    "a request of neither form": (claim({"name": "gpu"}), "needs exactly one of `exactly` and `firstAvailable`"),
    "a negative count": (claim(request(count=-1)), "count: must be greater than zero"),
    "an alpha version": (
        claim() | {"apiVersion": "resource.k8s.io/v1alpha3"},
        "resource.k8s.io/v1alpha3 is not supported",
    ),
    "a kind in lowercase": (pod() | {"kind": "pod"}, 'there is no v1 "pod"; did you mean v1 Pod?'),
    "a kind in full-width letters": (pod() | {"kind": "\uff30\uff4f\uff44"}, "did you mean v1 Pod?"),
    "a kind in the wrong group": (workload("Job", pod()) | {"apiVersion": "apps/v1"}, "did you mean batch/v1 Job?"),
    "no kind": ({"apiVersion": "v1"}, "kind: is required"),
    "a misspelled policy": (policy("DeviceLimit", maxPerPd=1), 'did you mean "maxPerPod"?'),
}


@pytest.mark.parametrize(("manifest", "problem"), BAD_MANIFESTS.values(), ids=list(BAD_MANIFESTS))
def test_a_bad_manifest_is_an_error_with_file_and_line(cap, tmp_path, manifest, problem):
    path = write(tmp_path / "bad.yaml", manifest)
    run = gpuwarden("check", "-p", cap, path)
    assert (run.exit_code, run.stdout) == (2, "")
    assert run.stderr.startswith(f"error: {path}:")
    assert problem in run.stderr


def test_all_policy_errors_come_at_once(tmp_path):
    policies = tmp_path / "policies.yaml"
    policies.write_text(
        "apiVersion: gpuwarden.dev/v1\nkind: DeviceLimit\nmetadata: {name: a}\nspec:\n  maxPerPd: 1\n  mode: Off\n"
    )
    run = gpuwarden("check", "-p", policies, write(tmp_path / "pod.yaml", pod()))
    assert [line.split(": ")[1] for line in run.stderr.splitlines()] == [f"{policies}:6", f"{policies}:5"]


def test_a_policy_named_twice_and_a_path_without_policies_are_errors(cap, tmp_path):
    manifest = write(tmp_path / "pod.yaml", pod())
    assert (
        "is also at"
        in gpuwarden(
            "check", "-p", cap, "-p", write(tmp_path / "twin.yaml", policy("DeviceLimit", "cap")), manifest
        ).stderr
    )
    assert "no policy here" in gpuwarden("check", "-p", manifest, manifest).stderr


@pytest.mark.parametrize("kind", ["List", "LIST", "List.", " List "])
def test_objects_in_a_list_are_judged_however_its_kind_is_written(cap, kind):
    lists = [{"apiVersion": "v1", "kind": kind, "items": [pod(gpus=2)]}]
    lists += [{"apiVersion": "example.com/v1", "kind": "Menu", "items": ["tea", {"kind": "cake"}]}]
    found = verdicts("-p", cap, "-", stdin=json.dumps(lists))
    assert [(each["kind"], each["allowed"]) for each in found] == [("Pod", False), ("Menu", True)]


SAVED_AS = {
    "BOM": lambda text: text.encode("utf-8-sig"),
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "PowerShell": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
}


@pytest.mark.parametrize("save", SAVED_AS.values(), ids=list(SAVED_AS))
def test_files_as_people_save_them(tmp_path, save):
    def run(folder):
        return verdicts(
            "--now",
            "2027-01-15T12:00:00Z",
            "-p",
            folder,
            "-c",
            folder / "demo/cluster.yaml",
            folder / "demo/workloads.yaml",
        )

    for path in (*EXAMPLES.glob("*.yaml"), *EXAMPLES.glob("demo/*.yaml")):
        (tmp_path / path.relative_to(EXAMPLES)).parent.mkdir(exist_ok=True)
        (tmp_path / path.relative_to(EXAMPLES)).write_bytes(save(path.read_text()))
    assert run(tmp_path) == run(EXAMPLES)


def test_gpus_that_an_unknown_kind_names_in_its_own_way_are_not_checked(tmp_path):
    spark = {"apiVersion": "sparkoperator.k8s.io/v1beta2", "kind": "SparkApplication", "metadata": {"name": "spark"}}
    spark["spec"] = {"executor": {"gpu": {"name": "nvidia.com/gpu", "quantity": 64}}}
    file = write(tmp_path / "all.yaml", spark, policy("DeviceLimit", maxPerPod=1))
    assert [each["checked"] for each in json.loads(gpuwarden("check", "-o", "json", "-p", file, file).stdout)] == [
        False,
        True,
    ]
