"""A module that asks for `cluster` gets one control plane and one server, and each of its tests an empty cluster."""

import pytest

from tests.support.live_cluster import LiveCluster, furnish
from tests.support.pretend_kubelets import PretendKubelets
from tests.support.warden import installed


@pytest.fixture(scope="module")
def furnished_plane(control_plane):
    """A module extends this with what must be there before the server starts."""
    furnish(control_plane)
    return control_plane


@pytest.fixture(scope="module")
def shared_warden(furnished_plane):
    with installed(furnished_plane) as warden:
        yield warden
        assert "Traceback" not in warden.log.read_text()


@pytest.fixture
def route():
    return "plugin"


@pytest.fixture
def cluster(furnished_plane, shared_warden, route):
    if shared_warden.process.poll() is not None:
        shared_warden.start()
    with PretendKubelets(furnished_plane) as kubelets:
        live = LiveCluster(furnished_plane, shared_warden, kubelets, route)
        yield live
    live.clear()
