"""The version is the image's tag, so an upgrade replaces the servers only if it has changed since the last release."""

import re

import pytest
import yaml

from tests.conftest import skip_unless_ci
from tests.support.history import RELEASES, REPOSITORY, HistoryMissing, git
from webhook import __version__

SHIPPED = ("webhook", "charts/gpuwarden", "Dockerfile", "setup.cfg", "pyproject.toml")
"""What goes into the image or the chart."""
VERSION_FILE = "webhook/__init__.py"


def version_in(source):
    return tuple(map(int, re.search(r'__version__ = "(.*)"', source)[1].split(".")))


def changed_without_a_higher_version(repository, released):
    """Returns the shipped files that differ from the released commit, or none if the version is higher than its."""

    def lines(*args):
        return git(*args, repository=repository).decode().splitlines()

    before = version_in("\n".join(lines("show", f"{released}:{VERSION_FILE}")))
    if version_in((repository / VERSION_FILE).read_text()) > before:
        return []
    added = lines("ls-files", "--others", "--exclude-standard", "--", *SHIPPED)
    return lines("diff", "--name-only", released, "--", *SHIPPED) + added


@pytest.fixture
def _history():
    try:
        git("cat-file", "-e", RELEASES[-1])
    except HistoryMissing as error:
        skip_unless_ci(f"no commit {RELEASES[-1]} to compare with: {error}")


@pytest.mark.usefixtures("_history")
def test_what_has_changed_since_the_last_release_has_a_higher_version():
    changed = changed_without_a_higher_version(REPOSITORY, RELEASES[-1])
    assert not changed, f"raise the version in {VERSION_FILE}, and run `make generate`"


CHANGES = {
    "nothing": ("0.9.0", "docs/page.md", []),
    "the server": ("0.9.0", "webhook/new.py", ["webhook/new.py"]),
    "the chart": ("0.9.0", "charts/gpuwarden/values.yaml", ["charts/gpuwarden/values.yaml"]),
    "the server and the version": ("0.10.0", "webhook/new.py", []),
    "a lower version": ("0.8.0", "docs/page.md", [VERSION_FILE]),
}


@pytest.mark.usefixtures("_history")
@pytest.mark.parametrize(("version", "path", "expected"), CHANGES.values(), ids=list(CHANGES))
def test_which_changes_need_a_higher_version(tmp_path, version, path, expected):
    def write(name, text):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)

    write(VERSION_FILE, '__version__ = "0.9.0"')
    write("charts/gpuwarden/values.yaml", "released")
    git("init", repository=tmp_path)
    git("add", ".", repository=tmp_path)
    released = git("write-tree", repository=tmp_path).decode().strip()
    write(VERSION_FILE, f'__version__ = "{version}"')
    write(path, "changed")
    assert changed_without_a_higher_version(tmp_path, released) == expected


def test_the_chart_and_the_changelog_have_the_version():
    chart = yaml.safe_load((REPOSITORY / "charts/gpuwarden/Chart.yaml").read_text())
    assert chart["version"] == chart["appVersion"] == __version__, "run `make generate`"
    assert re.search(r"^## (.*)", (REPOSITORY / "CHANGELOG.md").read_text(), re.M)[1] == __version__
