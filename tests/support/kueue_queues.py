"""Kueue's queues as an administrator writes them, and a way to import them."""

import json
from typing import NamedTuple

import yaml

from tests.support.gpu_models import GPU
from tests.support.offline import gpuwarden
from webhook.manifests.files import documents_of
from webhook.manifests.loading import policies_in


def kueue(kind, name, namespace=None, version="v1beta2", **spec):
    metadata = {"name": name} | ({"namespace": namespace} if namespace else {})
    return {"apiVersion": f"kueue.x-k8s.io/{version}", "kind": kind, "metadata": metadata, "spec": spec}


def flavor(name, **spec):
    """For the nodes whose label `pool` has that name, unless `nodeLabels` is given."""
    return kueue("ResourceFlavor", name, **{"nodeLabels": {"pool": name}} | spec)


def group(resource=GPU, **flavors):
    """Each flavor has a nominal quota, or that with a borrowing and a lending limit."""

    def quota(amounts):
        amounts = amounts if isinstance(amounts, tuple) else (amounts,)
        return {
            "name": resource,
            **dict(zip(("nominalQuota", "borrowingLimit", "lendingLimit"), amounts, strict=False)),
        }

    listed = [{"name": name, "resources": [quota(amounts)]} for name, amounts in flavors.items()]
    return {"coveredResources": [resource], "flavors": listed}


def cluster_queue(name, *groups, **spec):
    return kueue("ClusterQueue", name, **{"namespaceSelector": {}, "resourceGroups": list(groups)} | spec)


def local_queue(namespace, target, name="main", **spec):
    return kueue("LocalQueue", name, namespace, clusterQueue=target, **spec)


def team(name, *groups, **spec):
    """A ClusterQueue in the cohort "lab", and a LocalQueue for it in the namespace of its name."""
    return [cluster_queue(name, *groups, **{"cohortName": "lab"} | spec), local_queue(name, name)]


def priority_class(name, value, **fields):
    return kueue("WorkloadPriorityClass", name) | {"spec": None, "value": value, **fields}


def configuration(version="v1beta2", **fields):
    return {"apiVersion": f"config.kueue.x-k8s.io/{version}", "kind": "Configuration", **fields}


def config_map(config, namespace="kueue-system"):
    metadata = {"name": "kueue-manager-config", "namespace": namespace}
    data = {"controller_manager_config.yaml": yaml.safe_dump(config)}
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data}


class Imported(NamedTuple):
    status: int
    text: str
    errors: str
    policies: list

    def spec(self, name):
        return next(policy["spec"] for policy in self.policies if policy["metadata"]["name"] == name)

    def quota(self, share, name):
        return next(quota for quota in self.spec(share)["quotas"] if quota["name"] == name)

    @property
    def losses(self):
        """The object and the field of each."""
        lines = (line for line in self.errors.splitlines() if line.startswith("no equivalent: "))
        return [": ".join(line.split(": ")[2:4]) for line in lines]


def imported(*objects):
    """Run the command on standard input, with one object a line. What it prints must load."""
    result = gpuwarden("import", "kueue", "-", stdin="\n".join(map(json.dumps, objects)))
    documents = list(documents_of("output", result.stdout.encode()))
    policies_in(documents)
    return Imported(result.exit_code, result.stdout, result.stderr, [document.body for document in documents])
