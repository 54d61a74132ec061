"""What the values of an earlier installation do to an upgrade."""

import pytest

from tests.support.builders import namespace, pod, policy
from tests.support.helm import CHART, NAMESPACE, UNSCHEDULABLE
from tests.support.history import FIRST_RELEASE, RELEASES, SECOND_RELEASE
from tests.support.upgrade import documented, upgradable
from tests.support.warden import enforce
from webhook import __version__

EVICTION_IS_OFF = "Eviction is off"


@pytest.fixture(scope="module")
def installation(source_of):
    with upgradable(source_of(FIRST_RELEASE)) as installation:
        yield installation


@pytest.fixture
def release(installation):
    yield installation.release
    installation.release.helm("uninstall", "gpuwarden", "--no-hooks")


def chart_in(source):
    return source / "charts" / "gpuwarden"


def deployment(release):
    return release.plane.get("Deployment", "gpuwarden", NAMESPACE)["spec"]


@pytest.mark.parametrize("commit", RELEASES)
def test_reused_values_suffice_and_the_notes_say_that_they_keep_eviction_off(release, source_of, commit):
    (usual,) = (word for word in documented("docs/tasks/upgrade.md", "Upgrade")[0].split() if word.endswith("-values"))
    release.apply(chart=chart_in(source_of(commit)), **UNSCHEDULABLE)
    for flag, is_off in (("--reuse-values", commit in (FIRST_RELEASE, SECOND_RELEASE)), (usual, False)):
        notes = release.apply(flag).stdout
        may_evict = "pods/eviction" in str(release.plane.get("ClusterRole", "gpuwarden")["rules"])
        assert (EVICTION_IS_OFF in notes, may_evict) == (is_off, not is_off)
        assert deployment(release)["template"]["spec"]["containers"][0]["image"] == f"gpuwarden:{__version__}"


def test_an_image_that_is_still_pinned_to_the_old_version_is_refused(release, source_of):
    def error(*flags):
        flags = "--reset-then-reuse-values", "--dry-run=server", *flags
        return release.helm("upgrade", "gpuwarden", CHART, *flags, check=False).stderr

    release.apply(chart=chart_in(source_of(SECOND_RELEASE)), image={"tag": "mine"}, **UNSCHEDULABLE)
    assert "gpuwarden:mine is the image of the installed version 0.1.0" in error()
    assert error("--set=image.tag=newer") == error("--set=image.pullPolicy=Always") == ""


def test_the_first_server_under_the_second_chart_stops_first_and_fails_closed_meanwhile(installation, source_of):
    plane, release = installation.plane, installation.release
    plane.create(namespace())
    installation.install_released(failOpen=True, replicas=1)
    enforce(plane, policy("DeviceLimit", maxPerPod=1))
    which_release, fail_closed = documented("CHANGELOG.md", "Upgrading")
    installation.follow(fail_closed, checkout=source_of(SECOND_RELEASE))
    assert not installation.follow(which_release).endswith("_v2")

    with installation.refusing(pod(gpus=2)):
        installation.upgrade()
    assert not installation.pods.has_mixed_versions
    release.apply("--reset-then-reuse-values", failOpen=True)
    assert deployment(release)["strategy"]["type"] == "RollingUpdate"
