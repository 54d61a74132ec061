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
EXAMPLES = [pytest.param(path.read_text(), id=path.name) for path in POLICY_FILES + FIVE_TEAMS]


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
