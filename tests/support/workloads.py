"""A manifest of every workload kind, written from the operators' API types, and CRDs that accept them."""

from importlib import import_module
from pathlib import Path

from tests.support.builders import NAMESPACE, container, pod, workload
from webhook.adapters.table import SUSPENDABLE_KINDS, WORKLOAD_KINDS

KINDS_WITH_OWN_TESTS = {
    kind
    for test in (Path(__file__).parents[1] / "adapters/kinds").glob("test_*.py")
    for kind in import_module(f"webhook.adapters.kinds.{test.stem.removeprefix('test_')}").KINDS
}
"""A module with a test of its own name in tests/adapters/kinds needs no manifests here."""
RUNNABLE_KINDS = [kind for kind in SUSPENDABLE_KINDS if kind not in KINDS_WITH_OWN_TESTS]

KUBEFLOW_FIELDS = {
    "PyTorchJob": "pytorch",
    "MPIJob": "mpi",
    "TFJob": "tf",
    "XGBoostJob": "xgb",
    "PaddleJob": "paddle",
    "JAXJob": "jax",
}


def custom(kind, spec, name="app", **metadata):
    row = WORKLOAD_KINDS[kind]
    metadata = {"name": name, **({"namespace": NAMESPACE} if row.namespaced else {}), **metadata}
    return {"apiVersion": row.api_version, "kind": row.kind or kind, "metadata": metadata, "spec": spec}


def asking(gpus=1):
    return {"spec": pod(gpus=gpus)["spec"]}


def replicated_job(name, template, replicas=1, pods=1, **fields):
    job = {"spec": {"parallelism": pods, "completions": pods, "template": template}}
    return {"name": name, "replicas": replicas, "template": job, **fields}


def job_set(*jobs, name="app", annotations=None, **spec):
    return custom("JobSet", {"replicatedJobs": list(jobs), **spec}, name, annotations=annotations or {})


def leader_worker_set(size, worker, leader=None, annotations=None, **spec):
    group = {"size": size, "workerTemplate": worker} | ({"leaderTemplate": leader} if leader else {})
    return custom("LeaderWorkerSet", {"leaderWorkerTemplate": group, **spec}, annotations=annotations or {})


def kubeflow_job(kind, roles, **spec):
    """`roles` gives each its replicas and template."""
    specs = {role: {"replicas": replicas, "template": template} for role, (replicas, template) in roles.items()}
    return custom(kind, {f"{KUBEFLOW_FIELDS[kind]}ReplicaSpecs": specs, **spec})


def ray_spec(head, *groups):
    return {"headGroupSpec": {"template": head}, "workerGroupSpecs": list(groups)}


def examples(container):
    """For each kind that is not judged by older tests, a manifest with this container, and where its resources are."""
    spec, idle = {"containers": [container]}, asking(0)
    template, inside = {"spec": spec}, "spec.containers[0].resources"
    jobs = {"replicatedJobs": [replicated_job("idle", idle), replicated_job("node", template)]}
    in_jobs = f"replicatedJobs[1].template.spec.template.{inside}"
    ray = ray_spec(idle, {"groupName": "gpu", "template": template})
    in_ray = f"workerGroupSpecs[0].template.{inside}"
    tasks, in_tasks = {"tasks": [{"replicas": 1, "template": template}]}, f"tasks[0].template.{inside}"
    argo = {"templates": [{"name": "all", "steps": [[{"template": "one"}]]}, {"name": "one", "container": container}]}
    in_argo = "templates[1].container.resources"
    model = {name: value for name, value in container.items() if name != "name"}
    trainer = {"resourcesPerNode": container["resources"], **{k: v for k, v in model.items() if k != "resources"}}
    specs = {
        "ReplicaSet": (workload("ReplicaSet", pod(container))["spec"], f"template.{inside}"),
        "JobSet": (jobs, in_jobs),
        "LeaderWorkerSet": (
            leader_worker_set(2, template, idle)["spec"],
            f"leaderWorkerTemplate.workerTemplate.{inside}",
        ),
        **{
            kind: (
                kubeflow_job(kind, {"Worker": (1, template)})["spec"],
                f"{field}ReplicaSpecs.Worker.template.{inside}",
            )
            for kind, field in KUBEFLOW_FIELDS.items()
        },
        "TrainJob": ({"runtimeRef": {"name": "torch"}, "trainer": trainer}, "trainer.resourcesPerNode"),
        "TrainingRuntime": ({"template": {"spec": jobs}}, f"template.spec.{in_jobs}"),
        "ClusterTrainingRuntime": ({"template": {"spec": jobs}}, f"template.spec.{in_jobs}"),
        "Notebook": ({"template": template}, f"template.{inside}"),
        "RayCluster": (ray, in_ray),
        "RayJob": ({"rayClusterSpec": ray}, f"rayClusterSpec.{in_ray}"),
        "RayCronJob": ({"jobTemplate": {"rayClusterSpec": ray}}, f"jobTemplate.rayClusterSpec.{in_ray}"),
        "RayService": ({"rayClusterConfig": ray}, f"rayClusterConfig.{in_ray}"),
        "SparkApplication": ({"executor": {"template": template}}, f"executor.template.{inside}"),
        "VolcanoJob": (tasks, in_tasks),
        "VolcanoCronJob": ({"jobTemplate": {"spec": tasks}}, f"jobTemplate.spec.{in_tasks}"),
        "InferenceService": ({"predictor": {"model": model}, "transformer": idle["spec"]}, "predictor.model.resources"),
        "ServingRuntime": (spec, "containers[0].resources"),
        "ClusterServingRuntime": (idle["spec"] | {"workerSpec": spec}, "workerSpec.containers[0].resources"),
        "LLMInferenceService": ({"template": spec}, "template.containers[0].resources"),
        "LLMInferenceServiceConfig": ({"prefill": {"worker": spec}}, "prefill.worker.containers[0].resources"),
        "Workflow": (argo, in_argo),
        "WorkflowTemplate": (argo, in_argo),
        "ClusterWorkflowTemplate": (argo, in_argo),
        "CronWorkflow": ({"workflowSpec": argo}, f"workflowSpec.{in_argo}"),
    }
    return {kind: (custom(kind, body), f"spec.{path}") for kind, (body, path) in specs.items()}


def runnable(kind, name, **spec):
    """A manifest that the kind's real CRD accepts, for two pods of one GPU each. It forgives no failure."""

    def template(container_name="main", gpus=1):
        return {"spec": {"restartPolicy": "Never", "containers": [container(container_name, gpus)]}}

    def replicas(count, *about):
        return {"replicas": count, "restartPolicy": "Never", "template": template(*about)}

    job = {"parallelism": 2, "completions": 2, "completionMode": "Indexed", "backoffLimit": 0, "template": template()}
    ray = ray_spec(template(), {"groupName": "gpu", "replicas": 1, "template": template()})
    specs = {
        "Job": job,
        "JobSet": {"replicatedJobs": [{"name": "workers", "replicas": 1, "template": {"spec": job}}]},
        "TrainJob": {
            "runtimeRef": {"name": "torch-distributed"},
            "trainer": {"numNodes": 2, "resourcesPerNode": container(gpus=1)["resources"]},
        },
        "PyTorchJob": {"pytorchReplicaSpecs": {"Master": replicas(1, "pytorch"), "Worker": replicas(1, "pytorch")}},
        "TFJob": {"tfReplicaSpecs": {"Worker": replicas(2, "tensorflow")}},
        "XGBoostJob": {"xgbReplicaSpecs": {"Master": replicas(1, "xgboost"), "Worker": replicas(1, "xgboost")}},
        "PaddleJob": {"paddleReplicaSpecs": {"Worker": replicas(2, "paddle")}},
        "JAXJob": {"jaxReplicaSpecs": {"Worker": replicas(2, "jax")}},
        "MPIJob": {
            "runPolicy": {"backoffLimit": 0},
            "mpiReplicaSpecs": {"Launcher": replicas(1, "main", 0), "Worker": replicas(2)},
        },
        "RayCluster": ray,
        "RayJob": {"entrypoint": "true", "shutdownAfterJobFinishes": True, "rayClusterSpec": ray},
        "SparkApplication": {
            "type": "Python",
            "sparkVersion": "4.0.0",
            "mainApplicationFile": "local:///app.py",
            "driver": {"template": template("spark-kubernetes-driver")},
            "executor": {"instances": 1, "template": template("spark-kubernetes-executor")},
        },
        "VolcanoJob": {"tasks": [{"name": "workers", "replicas": 2, "template": template()}]},
    }
    assert kind in specs, f"add a manifest for {kind} here, or test it in tests/adapters/kinds/test_<its module>.py"
    return custom(kind, specs[kind] | spec, name)


def definition(kind, *versions, has_status=False, **spec):
    """A CRD that takes any fields."""
    row = WORKLOAD_KINDS[kind]
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    version = {"served": True, "schema": schema} | ({"subresources": {"status": {}}} if has_status else {})
    names = versions or [row.api_version.rpartition("/")[2]]
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{row.plural}.{row.group}", "annotations": {"api-approved.kubernetes.io": "unapproved"}},
        "spec": {
            "group": row.group,
            "scope": "Namespaced" if row.namespaced else "Cluster",
            "names": {"kind": row.kind or kind, "plural": row.plural},
            "versions": [version | {"name": name, "storage": name == names[0]} for name in names],
            **spec,
        },
    }


def controlled_by(obj, owner, labels=None):
    reference = {name: owner[name] for name in ("apiVersion", "kind")} | {"controller": True}
    reference |= {"name": owner["metadata"]["name"], "uid": owner["metadata"].get("uid", "uid")}
    return obj | {"metadata": obj["metadata"] | {"ownerReferences": [reference], "labels": labels or {}}}


def replica(name, revision="one", service="llm", kind="ReplicaSet", labels=None, **spec):
    """A service's pod with one GPU, as its controller makes it."""
    manifest = pod(name=name, gpus=1, labels={"pod-template-hash": revision, **(labels or {})}, **spec)
    owner = f"{service}-{revision}" if kind == "ReplicaSet" else service
    controller = {"apiVersion": "apps/v1", "kind": kind, "name": owner, "uid": owner, "controller": True}
    manifest["metadata"] |= {"uid": name, "ownerReferences": [controller]}
    return manifest
