"""`gpuwarden test`."""

import sys
from typing import Any, NamedTuple

import click

from webhook.admission.offline import Checked
from webhook.cli import options
from webhook.cli.cases import Remark, ReportCase, case_of
from webhook.cli.check import judge
from webhook.cli.expectations import EXPECT, EXPECT_PATH, Expectation, expectation_of, stray_expectations
from webhook.cli.junit import as_junit
from webhook.cli.printing import print_detail, print_heading, print_json, warn
from webhook.cli.sarif import as_sarif
from webhook.cli.sources import Inputs
from webhook.cli.verdicts import as_json, print_findings, title_of
from webhook.manifests.files import Document
from webhook.manifests.loading import load_objects, located
from webhook.model.errors import InputError, dotted


class _Trial(NamedTuple):
    result: Checked
    document: Document
    expected: Expectation

    @property
    def passed(self) -> bool:
        return self.expected.is_met_by(Expectation.of(self.result.decision))

    @property
    def difference(self) -> str:
        return f'expected "{self.expected}", got "{Expectation.of(self.result.decision)}"'


@click.command()
@options.inputs
@options.default_namespace
@options.output("text", "json", "sarif", "junit")
@click.argument("files", nargs=-1, required=True)
def test(default_namespace: str, output: str, files: options.Values, **flags: Any) -> None:
    """Test policies: compare each object's verdict with its annotation gpuwarden.dev/expect.

    The annotation is `allowed`, `denied` or `denied: CODE, ...`. FILES are judged together, as by `check`.
    Exit status: 1 on a difference, 2 if no object has the annotation.
    """
    inputs, trials = Inputs(**flags), []
    judged = judge(load_objects(files, warn), inputs, default_namespace)
    for result, document in judged:
        with located(document):
            expected = expectation_of(document.body)
        if expected:
            trials.append(_Trial(result, document, expected))
        else:
            _warn_of_untested(result, document)
    if not trials:
        raise InputError(f"no object in {', '.join(files)} has the annotation {EXPECT}")
    if output == "json":
        print_json(
            [as_json(trial.result) | {"expected": str(trial.expected), "passed": trial.passed} for trial in trials]
        )
    elif output == "sarif":
        print_json(as_sarif([_as_case(trial) for trial in trials if not trial.passed or trial.result.decision.unread]))
    elif output == "junit":
        click.echo(as_junit([_as_case(trial) for trial in trials], inputs.now))
    else:
        _print(trials, len(judged) - len(trials))
    sys.exit(0 if all(trial.passed for trial in trials) else 1)


def _warn_of_untested(result: Checked, document: Document) -> None:
    title = title_of(result)
    if stray := next(stray_expectations(document.body), None):
        warn(f"{document.where(stray)}: {title} is not tested: {dotted(stray)} should be {dotted(EXPECT_PATH)}")
    elif not result.decision.allowed:
        warn(f"{document.where()}: {title} has no {EXPECT}, and is {Expectation.of(result.decision)}")


def _as_case(trial: _Trial) -> ReportCase:
    """Return a trial as a report's case. Only a difference is an error, and refusals are notes that explain it."""
    case = case_of(trial.result, trial.document)
    difference = [] if trial.passed else [Remark("error", "unexpected-verdict", trial.difference, EXPECT_PATH)]
    rest = [remark._replace(severity="note") if remark.severity == "error" else remark for remark in case.remarks]
    return case._replace(remarks=difference + rest)


def _print(trials: list[_Trial], untested: int) -> None:
    for trial in trials:
        if trial.passed:
            print_heading("passed", f"{title_of(trial.result)} is {trial.expected}")
        else:
            print_heading("failed", title_of(trial.result))
            print_detail(f"{trial.document.where(EXPECT_PATH)}: {trial.difference}")
        if not trial.passed or trial.result.decision.unread:
            print_findings(trial.result, trial.document)
    passed = sum(trial.passed for trial in trials)
    click.echo(
        f"\n{passed} passed, {len(trials) - passed} failed"
        + (f", {untested} without an expectation" if untested else "")
    )
