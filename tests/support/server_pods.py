"""Runs the chart's pods as local processes, so that the real Deployment controller decides what is replaced."""

import sys

from tests.support.builders import node
from tests.support.control_plane import eventually
from tests.support.pretend_kubelets import PretendKubelets
from tests.support.release import Replica

NODE_LABELS = {"pool": "system"}


def command_in(source):
    """Returns the command that runs the gpuwarden in this folder."""
    # Without -P, the working directory would come before PYTHONPATH.
    return "env", f"PYTHONPATH={source}", sys.executable, "-P", "-m", "webhook"


class ServerPods(PretendKubelets):
    """The kubelet of a node with NODE_LABELS. `source_of` gives the folder with an image's code, or None."""

    def __init__(self, release, source_of):
        super().__init__(release.plane)
        self.replicas = []
        """All that were started, in order."""
        self.has_mixed_versions = False
        self._release, self._source_of = release, source_of
        self._running = {}
        self.plane.create(node("system", labels=NODE_LABELS | {"kubernetes.io/os": "linux"}))
        self.nodes.add("system")

    def __exit__(self, *_):
        super().__exit__()
        for replica in self.replicas:
            replica.kill()
            print(replica.log.read_text()[-3000:])

    @property
    def running(self):
        return list(self._running.values())

    def _sync(self, pod):
        metadata, replica = pod["metadata"], self._running.get(pod["metadata"]["uid"])
        if "deletionTimestamp" not in metadata:
            if replica or self._start(pod):
                super()._sync(pod)
        elif replica is None or replica.process.poll() is not None:
            self._running.pop(metadata["uid"], None)
            self.plane.delete("Pod", metadata["name"], metadata["namespace"])
        elif replica.port in self._release.service.ports:
            self._release.service.ports.remove(replica.port)
            replica.process.terminate()

    def _start(self, pod):
        """Returns whether the pod's server is ready. It is not if its image cannot be pulled."""
        (container,), service = pod["spec"]["containers"], self._release.service
        if (source := self._source_of(container["image"])) is None:
            return False
        verb, *arguments = container["args"]
        assert verb == "serve"
        kubeconfig = self.plane.kubeconfig_for(pod["metadata"]["namespace"], pod["spec"]["serviceAccountName"])
        replica = Replica(self.plane.folder, command=command_in(source))
        local = f"--kubeconfig={kubeconfig}", "--host=127.0.0.1", f"--port={replica.port}", "--drain=1s", "--lease=4s"
        replica.flags = [*arguments, *local]
        self.has_mixed_versions |= any(other.command != replica.command for other in self.running)
        self.replicas.append(replica)
        self._running[pod["metadata"]["uid"]] = replica.start()
        service.ports.append(replica.port)
        return eventually(lambda: replica.port in service.ready)
