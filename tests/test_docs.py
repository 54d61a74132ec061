"""The manual and the examples say what the code does."""

import doctest
import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import click
import jsonschema
import pytest
import yaml

from docs.generate import generated
from tests.support.offline import gpuwarden
from webhook.cli.main import main
from webhook.kinds.reading import is_policy, read_policy

ROOT = Path(__file__).parents[1]
PAGES = [
    ROOT / "README.md",
    ROOT / "CHANGELOG.md",
    ROOT / "certs/README.md",
    *sorted((ROOT / "policies").rglob("README.md")),
    *sorted((ROOT / "docs").rglob("*.md")),
]


def blocks(language):
    return [
        pytest.param(text, id=f"{page.relative_to(ROOT)}-{index}")
        for page in PAGES
        for index, text in enumerate(re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.S | re.M))
    ]


POLICY_FILES = sorted((ROOT / "policies").glob("*.yaml"))
FIVE_TEAMS = [ROOT / f"policies/five-teams/{name}.yaml" for name in ("shares", "limits", "placement", "reservation")]
EXAMPLE_FILES = [*POLICY_FILES, *FIVE_TEAMS, *sorted((ROOT / "docs/examples").glob("*.yaml"))]
EXAMPLES = [pytest.param(path.read_text(), id=path.name) for path in EXAMPLE_FILES]


@pytest.mark.parametrize("text", blocks("yaml") + EXAMPLES)
def test_policies_are_valid_to_the_code_and_to_editors(text):
    schema = json.loads((ROOT / "docs/policy.schema.json").read_bytes())
    documents = list(yaml.safe_load_all(text))
    assert documents
    for document in (found for found in documents if isinstance(found, dict) and is_policy(found)):
        assert read_policy(document).name == document["metadata"]["name"]
        jsonschema.validate(document, schema)


@pytest.mark.parametrize("text", blocks("console"))
def test_transcripts(text, monkeypatch):
    monkeypatch.chdir(ROOT)
    for command, shown in re.findall(r"^\$ gpuwarden (.*)\n((?:(?!\$ ).*\n)*)", text, re.M):
        printed = gpuwarden(*shlex.split(command)).output
        flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
        assert doctest.OutputChecker().check_output(shown, printed, flags), printed


@pytest.mark.parametrize("text", blocks("sh"))
def test_commands_use_flags_that_exist(text):
    for name, arguments in re.findall(r"(?:^|\| |bin/)gpuwarden (\w+)([^|>#&\n]*)", text.replace("\\\n", " "), re.M):
        command = main.get_command(click.Context(main), name)
        known = {flag for parameter in command.params for flag in parameter.opts}
        assert set(re.findall(r"(?<= )--?[a-z][-a-z]*", arguments)) <= known


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        file = page.parent / target if target else page
        assert file.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", file.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in headings]


@pytest.mark.parametrize("page", ["architecture.md", "design/queue.md"])
def test_named_source_files_exist(page):
    sources = [path.as_posix() for path in (ROOT / "webhook").rglob("*.py")]
    named = re.findall(r"`([\w/]+\.py)`", (ROOT / "docs" / page).read_text())
    assert [name for name in named if not any(source.endswith(f"/{name}") for source in sources)] == []


NOT_CODES = {"invalid-pool", "invalid-selector", "pod-template-hash", "pod-update", "template-edit"}
"""Strings that are spelled like a code, and are something else."""


def codes_in_the_source():
    """Returns each string that is spelled like a code, in the modules that make findings."""
    sources = (path.read_text() for path in (ROOT / "webhook").rglob("*.py"))
    making_findings = "".join(source for source in sources if re.search(r"\b(Finding|Gap)\(", source))
    return set(re.findall(r'"([a-z]+(?:-[a-z]+)+)"', making_findings)) - NOT_CODES


def test_the_reference_lists_every_code():
    codes, page = codes_in_the_source(), (ROOT / "docs/reference/codes.md").read_text()
    assert {"pod-cap", "never-fits", "share-broken", "unknown-namespace", "stops-work"} <= codes
    assert sorted(code for code in codes if f"`{code}`" not in page) == []


def test_the_reference_lists_every_annotation_and_label():
    source = "".join(path.read_text() for path in (ROOT / "webhook").rglob("*.py"))
    names = set(re.findall(r'"(gpuwarden[.]dev/[A-Za-z-]+)"', source))
    page = (ROOT / "docs/reference/annotations.md").read_text()
    assert "gpuwarden.dev/paused" in names
    assert sorted(name for name in names if f"`{name}" not in page) == []


def test_pages_that_the_code_and_the_chart_name_exist():
    patterns = "webhook/**/*.py", "charts/**/*.yaml", "charts/**/*.txt", "policies/**/*.yaml"
    text = "".join(path.read_text() for pattern in patterns for path in ROOT.glob(pattern))
    assert [page for page in re.findall(r"docs/[\w/-]+[.]md", text) if not (ROOT / page).exists()] == []


def test_every_page_is_linked_from_another():
    links = ((page, target) for page in PAGES for target in re.findall(r"\]\(([^)#]+[.]md)", page.read_text()))
    linked = {(page.parent / target).resolve() for page, target in links}
    assert [page.name for page in PAGES[1:] if page.resolve() not in linked] == []


def test_generated_files_are_current():
    stale = [path.name for path, text in generated().items() if path.read_text() != text]
    assert not stale, "run `make generate`"


@pytest.mark.parametrize("left_out", [path.name for path in POLICY_FILES if path.name != "mig-fallback.yaml"])
def test_the_policies_tests_notice_a_missing_file(left_out):
    """A ClaimDefaults denies nothing, so no verdict shows it."""
    rest = (flag for path in POLICY_FILES if path.name != left_out for flag in ("-p", path))
    scene = "-c", ROOT / "policies/demo/cluster.yaml", "--now", "2027-01-15T01:30:00Z"
    assert gpuwarden("test", *rest, *scene, ROOT / "policies/tests").exit_code == 1


@pytest.mark.parametrize("left_out", FIVE_TEAMS, ids=lambda path: path.name)
def test_the_five_teams_tests_notice_a_missing_file(left_out):
    rest = (flag for path in FIVE_TEAMS if path != left_out for flag in ("-p", path))
    scene = "-c", left_out.with_name("cluster.yaml"), "--now", "2027-01-18T06:00:00Z"
    assert gpuwarden("test", *rest, *scene, left_out.with_name("tests")).exit_code == 1


def test_the_demo():
    run = subprocess.run([sys.executable, ROOT / "policies/demo/run.py"], capture_output=True, text=True, check=True)
    verdicts = dict(reversed(pair) for pair in re.findall(r"^(allowed|denied) +\w+ \S+/(\S+)", run.stdout, re.M))
    denied = {name for name, verdict in verdicts.items() if verdict == "denied"}
    assert denied == {"two-streams", "typo", "sixteen", "long-run", "h100"}
    for told in (
        *('did you mean "productName"', "requested, 3g-20gb", "[busy]", "schedulingGates"),
        *("the 10 pods of group", "activeDeadlineSeconds = 28800", "#gpu-help"),
    ):
        assert told in " ".join(run.stdout.split())
