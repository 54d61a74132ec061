"""Seeded clusters, and pods to try on them one after another, that mix the scheduler's hard rules."""

import random

from tests.support import builders as build
from tests.support import scheduling as rules
from tests.support.scheduling import DISK_DRIVER, HOST, NO_PROVISIONER, REGION, REQUIRED, ZONE

NAMESPACES = ("team-a", "team-b", "team-c")
ZONES = ("z0", "z1", "z2")
RACK = "example.com/rack"
BETA_ZONE = "failure-domain.beta.kubernetes.io/zone"
LVM_DRIVER, FILE_DRIVER, EBS_DRIVER = "lvm.example.com", "files.example.com", "ebs.csi.aws.com"
_LABELS = {"app": ("train", "serve", "cache"), "role": ("leader", "worker"), "run": ("r1", "r2")}
_KEYS = (HOST, HOST, ZONE, ZONE, RACK)
_STEPS = 24


class RuleScenario:
    """`objects` are the cluster. Each of `steps` tries a pod, which may stay, or has a pod leave."""

    def __init__(self, seed):
        self.seed, self._rng = seed, random.Random(seed)
        rng = self._rng
        self._storage_share, self._peer_share = rng.choice([(0.9, 0.1), (0.1, 0.9), (0.55, 0.55)])
        self._nodes = [f"n{index}" for index in range(rng.randint(5, 9))]
        self._claims = {namespace: [] for namespace in NAMESPACES}
        self._bound_claims = {namespace: [] for namespace in NAMESPACES}
        self._device_claims = {namespace: [] for namespace in NAMESPACES}
        self._free_devices, self._volume_of = {}, {}
        # The scheduler picks among volumes of one size in no fixed order.
        self._sizes = iter(rng.sample(range(4, 120), 116))
        self.objects = [build.namespace(name, {"tier": rng.choice(["gold", "silver"])}) for name in NAMESPACES]
        self.objects.append(build.device_class())
        for name in self._nodes:
            self._add_node(name)
        self._add_classes()
        for index in range(rng.randint(3, 12)):
            self._add_available_volume(f"spare-{index}")
        for index in range(rng.randint(14, 22)):
            self._add_claim(f"c{index}", self._namespace())
        residents = [self._add_resident(f"p{index}") for index in range(rng.randint(4, 14))]
        self.steps = []
        for index in range(_STEPS):
            if residents and self._chance(0.06):
                self.steps.append({"leaves": residents.pop(rng.randrange(len(residents)))})
            self.steps.append(self._try(f"try-{index}"))

    def _chance(self, probability):
        return self._rng.random() < probability

    def _namespace(self):
        return self._rng.choices(NAMESPACES, (8, 2, 1))[0]

    def _add_node(self, name):
        rng, zone = self._rng, self._rng.choice(ZONES)
        labels = {"pool": rng.choice(["a", "a", "b"])}
        labels |= rng.choices([{ZONE: zone, REGION: "east"}, {ZONE: zone}, {BETA_ZONE: zone}, {}], (16, 2, 1, 1))[0]
        labels |= {RACK: rng.choice(["k0", "k1", "k2", "k3"])} if self._chance(0.85) else {}
        taints = [{"key": "dedicated", "effect": rng.choice(["NoSchedule", "NoExecute", "PreferNoSchedule"])}]
        spec = {"taints": taints} if self._chance(0.2) else {}
        if self._chance(0.05):
            spec = {
                "unschedulable": True,
                "taints": [{"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule"}],
            }
        self.objects.append(build.node(name, gpus=rng.choice([0, 4, 8, 8, 8]), labels=labels, **spec))
        if self._chance(0.6):
            self.objects.append(build.resource_slice(name, build.gpus(4)))
            self._free_devices[name] = [f"gpu-{index}" for index in range(4)]
        drivers = [
            rules.node_driver(DISK_DRIVER, rng.choice([None, 0, 1, 1, 2, 2, 3])),
            rules.node_driver(LVM_DRIVER, keys=[HOST]),
            rules.node_driver(FILE_DRIVER, rng.choice([None, None, 1]), keys=[]),
            rules.node_driver(EBS_DRIVER, rng.choice([1, 2])),
        ]
        migrated = {"storage.alpha.kubernetes.io/migrated-plugins": "kubernetes.io/aws-ebs"}
        if self._chance(0.93):
            self.objects.append(rules.csi_node(name, *drivers, annotations=migrated))
        if self._chance(0.8):
            sizes = {"capacity": f"{rng.choice([5, 20, 60, 200])}Gi"}
            sizes |= {"maximumVolumeSize": f"{rng.choice([5, 30])}Gi"} if self._chance(0.3) else {}
            where = rng.choices([{HOST: name}, {ZONE: zone}, None], (8, 1, 1))[0]
            self.objects.append(rules.storage_capacity(f"lvm-{name}", where, "lvm", **sizes))

    def _add_classes(self):
        rng = self._rng
        self.objects += [
            rules.storage_class("disk", zones=rng.sample(ZONES, rng.choice([0, 1, 2])), default=self._chance(0.8)),
            rules.storage_class("lvm", LVM_DRIVER),
            rules.storage_class("files", FILE_DRIVER),
            rules.storage_class("local", NO_PROVISIONER),
            rules.storage_class("path", "example.com/local-path"),
            rules.storage_class("now", mode="Immediate"),
            rules.csi_driver(LVM_DRIVER, capacity=self._chance(0.85)),
        ]

    def _where(self):
        rng = self._rng
        by_name = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [rng.choice(self._nodes)]}]}
        on_host, in_zone = rules.on_nodes(HOST, rng.choice(self._nodes)), rules.on_nodes(ZONE, rng.choice(ZONES))
        choices = [
            None,
            on_host,
            in_zone,
            rules.on_nodes(ZONE, *rng.sample(ZONES, 2)),
            {"nodeSelectorTerms": on_host["nodeSelectorTerms"] + in_zone["nodeSelectorTerms"]},
            {"nodeSelectorTerms": [rng.choice([{}, in_zone["nodeSelectorTerms"][0]]) | by_name]},
        ]
        return rng.choices(choices, (8, 2, 3, 3, 1, 1))[0]

    def _zone_labels(self):
        zones = "__".join(self._rng.sample(ZONES, self._rng.choice([1, 2])))
        choices = [{}, {ZONE: zones}, {BETA_ZONE: zones}, {REGION: self._rng.choice(["east", "east", "west"])}]
        return self._rng.choices(choices, (12, 2, 1, 1))[0]

    def _add_available_volume(self, name):
        rng = self._rng
        where = rules.on_nodes(HOST, rng.choice(self._nodes)) if self._chance(0.7) else self._where()
        volume = rules.persistent_volume(
            name,
            where,
            rng.choice(["local", "local", "local", "local", "disk"]),
            f"{next(self._sizes)}Gi",
            rng.choices([["ReadWriteOnce"], ["ReadWriteOnce", "ReadWriteMany"], ["ReadOnlyMany"]], (5, 4, 1))[0],
            {"speed": rng.choice(["fast", "slow"])} | self._zone_labels(),
            None if self._chance(0.3) else {"hostPath": {"path": "/data"}},
        )
        if "csi" in volume["spec"] and self._chance(0.2):
            volume["spec"] |= rng.choice([{"volumeMode": "Block"}, {"volumeAttributesClassName": "quick"}])
        if self._chance(0.08):
            volume["status"] = {"phase": "Released"}
        elif self._chance(0.05):
            _terminate(volume)
        self.objects.append(volume)

    def _request(self):
        """The spec of a claim that waits for its first consumer, unless it has no class and there is no default."""
        rng = self._rng
        storage_class = rng.choice(["disk", "disk", None, "lvm", "lvm", "files", "local", "local", "local", "path"])
        modes = rng.choices(["ReadWriteOnce", "ReadWriteMany", "ReadWriteOncePod"], (8, 2, 1))
        spec = {"storage_class": storage_class, "size": f"{rng.choice([1, 10, 25, 50])}Gi", "modes": modes}
        if storage_class == "local" and self._chance(0.3):
            spec |= rng.choice([{"selector": {"matchLabels": {"speed": "fast"}}}] * 3 + [{"volumeMode": "Block"}])
        return spec

    def _add_claim(self, name, namespace):
        rng = self._rng
        self._claims[namespace].append(name)
        state = rng.choices(["bound", "waiting", "selected", "set aside", "unready"], (10, 7, 1, 1, 1))[0]
        if state == "bound":
            modes = [rng.choices(["ReadWriteOnce", "ReadWriteMany", "ReadWriteOncePod"], (5, 2, 2))[0]]
            self._add_bound(rules.volume_claim(name, namespace, modes=modes))
            self._bound_claims[namespace].append(name)
        elif state == "unready":
            self._add_unready(rules.volume_claim(name, namespace))
        else:
            selected = {"volume.kubernetes.io/selected-node": rng.choice(self._nodes)} if state == "selected" else None
            claim = rules.volume_claim(name, namespace, selected, **self._request())
            self.objects.append(claim)
            if state == "set aside":
                storage_class, reference = claim["spec"].get("storageClassName", "disk"), claim["metadata"].copy()
                size, modes = f"{next(self._sizes)}Gi", claim["spec"]["accessModes"]
                volume = rules.persistent_volume(f"for-{name}", self._where(), storage_class, size, modes)
                self.objects.append(volume | {"spec": volume["spec"] | {"claimRef": reference}})

    def _add_bound(self, claim):
        rng, name, modes = self._rng, claim["metadata"]["name"], claim["spec"]["accessModes"]
        driver = rng.choices([DISK_DRIVER, FILE_DRIVER, EBS_DRIVER], (6, 2, 1))[0]
        source = {"csi": {"driver": driver, "volumeHandle": "common" if self._chance(0.15) else name}}
        where, labels = self._where(), self._zone_labels()
        if driver == EBS_DRIVER and modes == ["ReadWriteOnce"]:
            source, where, labels = {"awsElasticBlockStore": {"volumeID": f"vol-{name}"}}, None, {}
        volume = rules.persistent_volume(f"pv-{name}", where, modes=modes, labels=labels, source=source)
        self.objects += rules.bound(claim, volume)
        self._volume_of[name] = f"pv-{name}", driver
        if self._chance(0.12):  # Its pod has gone, and it has not been detached yet.
            self.objects.append(rules.volume_attachment(f"pv-{name}", rng.choice(self._nodes), driver))

    def _add_unready(self, claim):
        volume, bound_claim = rules.bound(claim, rules.persistent_volume(f"pv-{claim['metadata']['name']}"))
        match self._rng.choice(["missing", "terminating", "class", "class", "lost", "no volume", "half bound"]):
            case "terminating":
                self.objects += [volume, _terminate(bound_claim)]
            case "class":
                claim["spec"]["storageClassName"] = self._rng.choice(["now", "absent", ""])
                self.objects.append(claim)
            case "lost":
                self.objects.append(bound_claim | {"status": {"phase": "Lost"}})
            case "no volume":
                self.objects.append(bound_claim)
            case "half bound":
                self.objects += [volume, claim | {"spec": bound_claim["spec"]}]

    def _labels(self):
        return {key: self._rng.choice(values) for key, values in _LABELS.items() if key == "app" or self._chance(0.7)}

    def _selector(self, labels):
        """Selects the pod itself about half of the time. It leaves the label `run` to `matchLabelKeys`."""
        rng, key = self._rng, self._rng.choice(["app", "app", "role"])
        value = labels[key] if key in labels and self._chance(0.5) else rng.choice(_LABELS[key])
        expressions = [
            {"key": key, "operator": "In", "values": rng.sample(_LABELS[key], 2)},
            {"key": key, "operator": "NotIn", "values": [value]},
            {"key": "role", "operator": rng.choice(["Exists", "DoesNotExist"])},
        ]
        choices = [
            {"matchLabels": {key: value}},
            {"matchExpressions": [rng.choice(expressions)]},
            {"matchLabels": {"app": labels["app"]}, "matchExpressions": [expressions[2]]},
            {},
            None,
        ]
        return rng.choices(choices, (20, 8, 4, 1, 1))[0]

    def _term(self, labels, keys=_KEYS):
        rng, selector = self._rng, self._selector(labels)
        term = {"topologyKey": rng.choice(keys)} | ({} if selector is None else {"labelSelector": selector})
        if self._chance(0.15):
            term["namespaces"] = rng.sample(NAMESPACES, rng.choice([1, 2]))
        if self._chance(0.2):
            term["namespaceSelector"] = rng.choice([{}, {"matchLabels": {"tier": "gold"}}])
        if selector is not None and self._chance(0.25):
            term[rng.choice(["matchLabelKeys", "mismatchLabelKeys"])] = ["run"]
        return term

    def _spread(self, labels):
        rng, constraints = self._rng, []
        for key in rng.sample([HOST, ZONE, RACK], rng.choice([1, 1, 2])):
            selector, is_hard = self._selector(labels), self._chance(0.9)
            optional = {
                "nodeAffinityPolicy": rng.choice(["Honor", "Ignore"]),
                "nodeTaintsPolicy": rng.choice(["Honor", "Honor", "Ignore"]),
                **({"minDomains": rng.randint(2, 5)} if is_hard else {}),
                **({} if selector is None else {"matchLabelKeys": ["run"]}),
            }
            constraint = {"topologyKey": key, "maxSkew": rng.choice([1, 1, 1, 2])}
            constraint["whenUnsatisfiable"] = "DoNotSchedule" if is_hard else "ScheduleAnyway"
            constraint |= {} if selector is None else {"labelSelector": selector}
            constraints.append(constraint | {name: value for name, value in optional.items() if self._chance(0.35)})
        return constraints

    def _add_port(self, spec):
        rng, number = self._rng, self._rng.choice([8000, 8000, 9000])
        port = {"containerPort": number, "protocol": rng.choice(["TCP", "TCP", "TCP", "UDP"])}
        if self._chance(0.2):
            spec["hostNetwork"] = True
        else:
            port |= {"hostPort": number, "hostIP": rng.choice(["", "0.0.0.0", "192.0.2.1", "192.0.2.2"])}
        if self._chance(0.8):
            spec["containers"][0]["ports"] = [port]
        else:
            spec["initContainers"] = [rng.choice([build.sidecar, build.container])("first", ports=[port])]

    def _disk(self):
        rng = self._rng
        monitors = rng.sample(["m0", "m1", "m2"], rng.choice([1, 2]))
        sources = [
            ("iscsi", {"targetPortal": "192.0.2.9", "iqn": "iqn.2001-04.com.example:disk", "lun": 0}),
            ("rbd", {"monitors": monitors, "image": "image"}),
            ("gcePersistentDisk", {"pdName": "disk"}),
        ]
        name, source = rng.choices(sources, (3, 3, 1))[0]
        return {"name": "inline", name: source | {"readOnly": self._chance(0.5)}}

    def _pod(self, name, namespace, claims):
        rng, labels = self._rng, self._labels()
        pod = build.pod(name=name, namespace=namespace, labels=labels, gpus=rng.choice([0, 1, 1, 1, 2]))
        volumes = rules.mounts(*rng.sample(claims, min(rng.choice([1, 1, 1, 2, 3]), len(claims))))
        pod["spec"]["volumes"] = volumes if self._chance(self._storage_share * 0.85) else []
        if self._chance(self._storage_share * 0.2):
            pod["spec"]["volumes"].append(self._disk())
        if self._chance(self._peer_share * 0.35):
            self._add_port(pod["spec"])
        return pod

    def _add_resident(self, name):
        """Adds a bound pod, which need not have kept any rule. Returns its key."""
        namespace, node = self._namespace(), self._rng.choice(self._nodes)
        claims = self._bound_claims[namespace] if self._chance(0.85) else self._claims[namespace]
        pod = self._pod(name, namespace, claims)
        pod["spec"]["nodeName"] = node if self._chance(0.96) else "gone"
        if self._chance(self._peer_share * 0.3):
            pod["spec"]["affinity"] = rules.apart(self._term(pod["metadata"]["labels"], (HOST, HOST, RACK, ZONE)))
        if self._free_devices.get(pod["spec"]["nodeName"]) and self._chance(0.4):
            claim = build.claim(name=f"gpu-{name}", namespace=namespace)
            self.objects.append(build.allocated(claim, node, self._free_devices[node].pop()))
            self._use_device_claim(pod, f"gpu-{name}")
        elif self._chance(0.08):
            pod["status"] = {"phase": "Succeeded"}
        elif self._chance(0.12):
            _terminate(pod)
        for volume in pod["spec"]["volumes"] if "status" not in pod else ():
            attached = self._volume_of.get(volume.get("persistentVolumeClaim", {}).get("claimName"))
            attachment = attached and rules.volume_attachment(attached[0], pod["spec"]["nodeName"], attached[1])
            if attachment and attachment not in self.objects and self._chance(0.5):
                self.objects.append(attachment)
        self.objects.append(pod)
        return f"{namespace}/{name}"

    def _use_device_claim(self, pod, name):
        pod["spec"]["resourceClaims"] = [{"name": "gpu", "resourceClaimName": name}]
        pod["spec"]["containers"][0]["resources"] = {"claims": [{"name": "gpu"}]}
        self._device_claims[pod["metadata"]["namespace"]].append(name)

    def _try(self, name):
        """`is_like_template` is false where the pod's ephemeral claims are not what its template would give."""
        rng, namespace = self._rng, self._namespace()
        pod = self._pod(name, namespace, self._claims[namespace])
        spec, labels, affinity = pod["spec"], pod["metadata"]["labels"], {}
        if self._chance(self._peer_share * 0.35):
            affinity |= rules.near(*(self._term(labels) for _ in range(rng.choice([1, 1, 1, 2]))))
        if self._chance(self._peer_share * 0.35):
            affinity |= rules.apart(*(self._term(labels) for _ in range(rng.choice([1, 1, 2]))))
        if self._chance(self._peer_share * 0.5):
            spec["topologySpreadConstraints"] = self._spread(labels)
        if self._chance(0.12):
            affinity["nodeAffinity"] = {REQUIRED: rules.on_nodes(ZONE, *rng.sample(ZONES, 2))}
        spec |= {"affinity": affinity} if affinity else {}
        spec |= {"nodeSelector": {"pool": "a"}} if self._chance(0.15) else {}
        spec |= {"tolerations": [{"key": "dedicated", "operator": "Exists"}]} if self._chance(0.5) else {}
        if self._chance(0.2):
            shared = self._device_claims[namespace]
            if shared and self._chance(0.3):
                self._use_device_claim(pod, rng.choice(shared))
            else:
                request = build.request(count=rng.choice([1, 2, 3]))
                self.objects.append(build.claim(request, name=f"gpu-{name}", namespace=namespace))
                self._use_device_claim(pod, f"gpu-{name}")
        is_like_template = True
        for index in range(rng.choice([1, 1, 2, 3]) if self._chance(self._storage_share * 0.35) else 0):
            is_like_template &= self._add_ephemeral(pod, f"e{index}")
        return {"pod": pod, "stays": self._chance(0.45), "pick": rng.random(), "is_like_template": is_like_template}

    def _add_ephemeral(self, pod, name):
        request, meta = self._request(), pod["metadata"]
        pod["spec"]["volumes"].append(rules.ephemeral(name, **request))
        claim = rules.volume_claim(f"{meta['name']}-{name}", meta["namespace"], **request)
        state = self._rng.choices(["waiting", "bound", "missing", "of another pod"], (20, 3, 1, 1))[0]
        if state != "of another pod":
            owner = {"apiVersion": "v1", "kind": "Pod", "name": meta["name"], "controller": True}
            claim["metadata"]["ownerReferences"] = [owner]
        if state == "bound":
            self._add_bound(claim)
        elif state != "missing":
            self.objects.append(claim)
        return state == "waiting"


def _terminate(obj):
    """Marks an object to be deleted once it has been created. Its finalizer keeps it."""
    obj["metadata"]["finalizers"] = ["example.com/hold"]
    return obj
