"""The pod templates of every workload kind, in reviews and in the commands."""

import copy
import json
import random

import pytest

from tests.support.builders import I915, NAMESPACE, container, namespace, node, pod, policy, workload
from tests.support.offline import NOW, check, codes, context_of, gpuwarden, review, write
from tests.support.workloads import (
    KINDS_WITH_OWN_TESTS,
    asking,
    controlled_by,
    custom,
    examples,
    job_set,
    ray_spec,
    replicated_job,
)
from webhook.adapters.stored import groups_in
from webhook.adapters.table import MOST_TEMPLATES, WORKLOAD_KINDS, concurrent_pods
from webhook.admission.decide import validate
from webhook.admission.review import read_review
from webhook.manifests.redaction import redacted
from webhook.model.errors import FieldError, dotted

CAP = policy("DeviceLimit", maxPerPod=2)
SECRET = "hunter2"
OVER = examples(container(gpus=3, args=[SECRET], env=[{"name": "TOKEN", "value": SECRET}]))
WITHIN = examples(container(gpus=2))
LIMIT = f"limits.{I915}"


def refused_at(*objects, policies=(CAP,)):
    return [dotted(finding.path) for finding in check(policies, *objects).decision.violations]


def unread_at(obj):
    return [dotted(problem.path) for problem in check([CAP], obj).decision.unread]


def answer(obj, old=None):
    return validate(read_review(review(obj, "UPDATE" if old else "CREATE", old)), context_of([CAP]), NOW)


def test_every_kind_that_fails_open_has_an_example():
    assert set(OVER) == {kind for kind, row in WORKLOAD_KINDS.items() if row.fails_open} - KINDS_WITH_OWN_TESTS


@pytest.mark.parametrize("kind", OVER)
def test_a_kind_is_judged_at_the_right_field_also_from_a_snapshot(kind):
    manifest, resources = OVER[kind]
    assert refused_at(manifest) == refused_at(redacted(manifest)) == [f"{resources}.{LIMIT}"]
    assert SECRET not in json.dumps(redacted(manifest))
    assert not answer(manifest).allowed
    assert answer(manifest, old=manifest).allowed
    assert not answer(manifest, old=WITHIN[kind][0]).allowed
    assert refused_at(WITHIN[kind][0]) == unread_at(WITHIN[kind][0]) == []


def test_the_commands_read_every_kind(tmp_path):
    manifests = write(tmp_path / "all.yaml", *(manifest for manifest, _ in OVER.values()))
    policies, cluster = write(tmp_path / "cap.yaml", CAP), write(tmp_path / "cluster.yaml", namespace(), node(gpus=2))
    lines = (tmp_path / "all.yaml").read_text().splitlines()
    places = [
        line.split()[1] for line in gpuwarden("check", "-p", policies, manifests).stdout.splitlines() if " at /" in line
    ]
    assert [lines[int(place.rstrip(",").rpartition(":")[2]) - 1].strip() for place in places] == [f"{I915}: '3'"] * len(
        OVER
    )
    audited = json.loads(gpuwarden("audit", "-p", policies, "-c", manifests, "-o", "json").stdout)
    assert sorted(found["kind"] for found in audited) == sorted(manifest["kind"] for manifest, _ in OVER.values())
    fitted = json.loads(gpuwarden("fit", "-c", cluster, manifests, "-o", "json").stdout)
    assert [found["verdict"] for found in fitted].count("never") == len(OVER)


def workflow(*templates, **spec):
    return custom("Workflow", {"templates": list(templates), **spec})


BIG = container(gpus=3)
ARGO = {
    "script.resources": {"script": BIG | {"source": "print()"}},
    "containerSet.containers[1].resources": {"containerSet": {"containers": [container(), BIG]}},
    "sidecars[0].resources": {"container": container(), "sidecars": [BIG]},
    "initContainers[0].resources": {"container": container(), "initContainers": [BIG]},
    "steps[1][0].inline.container.resources": {"steps": [[{}], [{"inline": {"container": BIG}}]]},
    "dag.tasks[0].inline.container.resources": {"dag": {"tasks": [{"inline": {"container": BIG}}]}},
    "container.resources": {"container": BIG, "podSpecPatch": 'containers: [{resources: {limits: {cpu: "{{x}}"}}}]'},
}


@pytest.mark.parametrize("field", ARGO)
def test_argo_has_containers_in_many_places(field):
    manifest = workflow(ARGO[field])
    assert refused_at(manifest) == refused_at(redacted(manifest)) == [f"spec.templates[0].{field}.{LIMIT}"]


def test_argo_templates_inherit_from_their_workflow():
    manifest = workflow({"container": {"image": "app"}}, templateDefaults={"container": BIG})
    assert refused_at(manifest) == [f"spec.templateDefaults.container.resources.{LIMIT}"]
    pinned = workflow({"container": container(gpus=1)}, nodeSelector={"pool": "none"})
    for form in (pinned, redacted(pinned)):
        assert codes(check([policy("CapacityCheck")], form, cluster=[node(gpus=1)])) == ["never-fits"]


PARAMETER = "{{inputs.parameters.value}}"
PARAMETERS = {
    "an amount": ({"container": container(gpus=PARAMETER)}, [".container.resources.limits"]),
    "a resource's name": ({"container": container(gpus=9, resource=PARAMETER)}, [".container.resources.limits"]),
    "all resources": ({"container": container() | {"resources": PARAMETER}}, [".container.resources"]),
    "a patch": ({"container": BIG, "podSpecPatch": f'{{"limits": {{"{I915}": "{PARAMETER}"}}}}'}, [""]),
    "a whole patch": ({"container": BIG, "podSpecPatch": PARAMETER}, [""]),
    "a claim": ({"container": container(), "resourceClaims": [{"resourceClaimName": PARAMETER}]}, [""]),
    "what leaves the devices alone": (
        {
            "container": container(
                gpus=1, limits={"memory": PARAMETER}, env=[{"name": "NVIDIA_VISIBLE_DEVICES", "value": PARAMETER}]
            ),
            "nodeSelector": {"pool": PARAMETER},
            "tolerations": [{"key": PARAMETER}],
            "activeDeadlineSeconds": PARAMETER,
        },
        [],
    ),
}


@pytest.mark.parametrize(("template", "unread"), PARAMETERS.values(), ids=PARAMETERS)
def test_a_parameter_causes_no_refusal(template, unread):
    decision = check([CAP, policy("CapacityCheck")], workflow(template), cluster=[node(gpus=1)]).decision
    assert (decision.allowed, decision.warnings) == (True, [])
    assert [dotted(problem.path) for problem in decision.unread] == [f"spec.templates[0]{field}" for field in unread]


def unknown(**spec):
    return {"apiVersion": "example.com/v1", "kind": "Pod", "metadata": {"name": "app"}, "spec": spec}


def test_an_unknown_kind_is_searched_for_templates():
    manifest = unknown(roles=[{"template": asking(3)}, {"pod": asking(3)["spec"]}], token=SECRET)
    found = [f"spec.roles[{at}.containers[0].resources.{LIMIT}" for at in ("0].template.spec", "1].pod")]
    assert refused_at(manifest) == refused_at(redacted(manifest)) == found
    assert SECRET not in json.dumps(redacted(manifest))
    assert check([CAP], manifest).namespace == "default"
    assert answer(manifest).allowed


UNREAD = {
    "spec.worker.resources": unknown(worker=BIG),
    f"spec.template.spec.containers[0].resources.{LIMIT}": unknown(template=asking("lots")),
    "spec.trainer.resourcesPerNode": custom("TrainJob", {"runtimeRef": {"name": "torch"}}),
    "spec.template.spec.containers[0].resources": custom("MPIJob", {"template": asking(3)}),
    f"spec.templates[{MOST_TEMPLATES}]": workflow(*[{"container": container()}] * (MOST_TEMPLATES + 1)),
    "spec.templates[8]": workflow(*[{"container": container()}] * 9, nodeSelector={"a": "b" * 1_000_000}),
}


@pytest.mark.parametrize("field", UNREAD)
def test_what_is_not_read_is_reported(field):
    assert unread_at(UNREAD[field]) == [field]


def test_the_commands_say_what_they_did_not_check(tmp_path):
    policies, files = (
        write(tmp_path / "cap.yaml", CAP),
        write(tmp_path / "a.yaml", unknown(worker=BIG), unknown(size=1)),
    )
    listed = json.loads(gpuwarden("check", "-p", policies, files, "-o", "json").stdout)
    assert [(found["allowed"], found["checked"]) for found in listed] == [(True, False), (True, True)]
    text = gpuwarden("check", "-p", policies, files)
    assert (text.exit_code, text.stdout.splitlines()[-1]) == (0, "1 checked, 0 denied, 1 not checked")
    assert f"not checked: {files}:9, spec.worker.resources: " in text.stdout
    assert "not checked: Pod app: spec.worker.resources" in gpuwarden("audit", "-p", policies, "-c", files).stderr


def test_a_malformed_template_is_an_error_only_in_check(tmp_path):
    broken = job_set(replicated_job("a", asking("lots")))
    policies, files = write(tmp_path / "cap.yaml", CAP), write(tmp_path / "a.yaml", broken)
    field = f"spec.replicatedJobs[0].template.spec.template.spec.containers[0].resources.{LIMIT}"
    checked, audited = gpuwarden("check", "-p", policies, files), gpuwarden("audit", "-p", policies, "-c", files)
    assert (checked.exit_code, audited.exit_code) == (2, 0)
    assert field in checked.stderr
    assert field in audited.stderr
    assert (answer(broken).allowed, [field in warning for warning in answer(broken).warnings]) == (True, [True])
    assert not answer(job_set(replicated_job("a", asking("lots")), replicated_job("b", asking(3)))).allowed


def test_moving_a_template_is_no_change_but_copying_it_is():
    def ray(*gpus):
        return custom("RayCluster", ray_spec(asking(0), *({"template": asking(count)} for count in gpus)))

    assert answer(ray(1, 3), old=ray(3)).allowed
    assert not answer(ray(3, 3), old=ray(3)).allowed


@pytest.mark.parametrize(
    ("kind", "owner", "allowed"),
    [
        ("ReplicaSet", workload("Deployment", pod()), True),
        ("Job", job_set(), True),
        ("StatefulSet", custom("LeaderWorkerSet", {}), True),
        ("StatefulSet", pod(), True),
        ("Deployment", unknown() | {"apiVersion": "serving.knative.dev/v1", "kind": "Revision"}, True),
        ("Job", pod(), False),
        ("Job", workload("CronJob", pod()), False),
        ("Deployment", unknown(), False),
    ],
)
def test_what_an_operator_makes_from_a_workload_is_only_warned(kind, owner, allowed, tmp_path):
    made = controlled_by(workload(kind, pod(gpus=3)), owner)
    assert (answer(made).allowed, bool(answer(made).warnings)) == (allowed, allowed)
    audit = gpuwarden("audit", "-p", write(tmp_path / "cap.yaml", CAP), "-c", write(tmp_path / "a.yaml", made))
    assert audit.exit_code == (0 if allowed else 1)


@pytest.mark.parametrize(
    ("narrowed", "refusals", "warnings"),
    [({}, 1, 0), ({"exclude": [{"namespaces": [NAMESPACE]}]}, 0, 1), ({"match": {"namespaces": [NAMESPACE]}}, 0, 0)],
)
def test_a_cluster_scoped_template_is_refused_only_by_what_holds_everywhere(narrowed, refusals, warnings):
    result = check([policy("DeviceLimit", maxPerPod=2, **narrowed)], OVER["ClusterServingRuntime"][0])
    decision = result.decision
    assert (result.namespace, len(decision.violations), len(decision.notices), decision.missing) == (
        "",
        refusals,
        warnings,
        [],
    )


@pytest.mark.parametrize(
    ("manifest", "expected"),
    [
        (WITHIN["JobSet"][0], ["never-fits"]),
        (job_set(replicated_job("a", asking()), suspend=True), []),
        (WITHIN["InferenceService"][0], []),
    ],
)
def test_a_toleration_may_come_from_a_queue_or_a_runtime(manifest, expected):
    tainted = node(gpus=2, taints=[{"key": "team", "effect": "NoSchedule"}])
    assert codes(check([policy("CapacityCheck")], manifest, cluster=[tainted, node("cpu")])) == expected


def test_a_miswritten_kind_is_an_error_but_an_operators_other_kinds_are_not():
    with pytest.raises(FieldError, match=r"did you mean ray\.io/v1 RayJob"):
        check([CAP], WITHIN["RayJob"][0] | {"kind": "Rayjob"})
    assert check([CAP], unknown() | {"apiVersion": "kubeflow.org/v1", "kind": "Binding"}).decision.allowed


def places(value):
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        yield value, key
        if isinstance(item, dict | list):
            yield from places(item)


def test_no_damage_to_a_workload_causes_a_traceback():
    rng, refused = random.Random(1), 0
    manifests = [
        *((kind, made) for kind, (made, _) in OVER.items()),
        *(("Workflow", workflow(t)) for t in ARGO.values()),
    ]
    for kind, manifest in [*manifests, ("", unknown(template=asking(3)))] * 40:
        damaged = json.loads(json.dumps(manifest))
        holder, key = rng.choice([(damaged, "spec"), *places(damaged["spec"])])
        holder[key] = copy.deepcopy(rng.choice([None, "x", PARAMETER, -1, True, [], [1], [None], [[]], {}, {"a": 1}]))
        json.dumps(redacted(damaged))
        refused += not (answer(damaged).allowed if kind else check([CAP], damaged).decision.allowed)
        for read in (groups_in, concurrent_pods):
            try:
                read(kind, damaged)
            except FieldError as error:
                assert error.path[0] == "spec"  # noqa: PT017
    assert refused > 100
