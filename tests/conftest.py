import gc
import os
from collections import Counter

import pytest
from hypothesis import HealthCheck, settings

from tests.support.control_plane import ControlPlane, ProgramsMissing, programs
from tests.support.history import HistoryMissing, export_released
from tests.support.kubelet import ConfinementUnavailable, check_confinement

settings.register_profile(
    "repeatable", derandomize=True, deadline=None, database=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("repeatable")
os.environ.setdefault("GOGC", "400")  # The Kubernetes programs then use more memory and less processor time.

LONG_OFFLINE_FILES = (
    "tests/forecast/test_against_the_leader.py",
    "tests/queue/test_all_kinds.py",
    "tests/queue/test_properties.py",
    "tests/allocator/test_recorded_rules.py",
    "tests/allocator/test_against_brute_force.py",
    "tests/server/test_odd_objects.py",
    "tests/cli/test_bad_input.py",
    "tests/admission/test_pauses.py",
    "tests/e2e/test_install.py",
)


def skip_unless_ci(reason):
    give_up = pytest.fail if os.environ.get("CI", "").lower() == "true" else pytest.skip
    give_up(reason)


@pytest.fixture(scope="session")
def kube_bin():
    """The folder of the Kubernetes programs. Ask for it before starting a ControlPlane of your own."""
    try:
        return programs()
    except ProgramsMissing as error:
        skip_unless_ci(f"no Kubernetes programs: {error}")


@pytest.fixture(scope="session")
def kubelet_bin(kube_bin):
    """As `kube_bin`, on a machine that can confine a kubelet. Ask for it before starting a Kubelet."""
    try:
        check_confinement()
    except ConfinementUnavailable as error:
        skip_unless_ci(f"no kubelet can run: {error}")
    return kube_bin


@pytest.fixture(scope="session")
def source_of(kube_bin, tmp_path_factory):
    """Gives a folder with the code and chart of a released commit."""

    def export(commit):
        try:
            return export_released(commit, tmp_path_factory.mktemp("released"))
        except HistoryMissing as error:
            skip_unless_ci(f"no commit {commit} to upgrade from: {error}")

    return export


@pytest.fixture(scope="module")
def control_plane(kube_bin):
    with ControlPlane() as plane:
        yield plane


def pytest_collection_modifyitems(items):
    for item in items:
        if "kube_bin" in item.fixturenames:
            item.add_marker(pytest.mark.control_plane)
    start_long_files_first(items)


def start_long_files_first(items):
    """Sorts the files so that parallel workers end together. The tests of a file keep their order."""
    live_tests = Counter(item.path for item in items if "kube_bin" in item.fixturenames)
    items.sort(key=lambda item: (-live_tests[item.path], not item.nodeid.startswith(LONG_OFFLINE_FILES), item.path))


def pytest_collection_finish():
    gc.freeze()  # Otherwise every full garbage collection walks through all the collected tests.
