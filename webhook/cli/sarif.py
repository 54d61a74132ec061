"""SARIF 2.1.0, which code scanning shows beside the lines of a pull request."""

import os
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import quote

from webhook import __version__
from webhook.cli.cases import Remark, ReportCase
from webhook.model.decoding import Json
from webhook.model.text import printable

_SCHEMA = "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json"


def as_sarif(cases: Sequence[ReportCase]) -> Json:
    codes = sorted({remark.code for case in cases for remark in case.remarks})
    rules = [{"id": code, "shortDescription": {"text": f"GPU policy: {code}"}} for code in codes]
    run = {
        "tool": {"driver": {"name": "gpuwarden", "version": __version__, "rules": rules}},
        "results": [_result(case, remark, codes) for case in cases for remark in case.remarks],
    }
    return {"$schema": _SCHEMA, "version": "2.1.0", "runs": [run]}


def _result(case: ReportCase, remark: Remark, codes: list[str]) -> Json:
    in_file = {
        "artifactLocation": {"uri": _uri(case.document.source)},
        "region": {"startLine": case.document.line(remark.path)},
    }
    in_cluster = {"fullyQualifiedName": printable(case.title), "kind": "resource"}
    return {
        "ruleId": remark.code,
        "ruleIndex": codes.index(remark.code),
        "level": remark.severity,
        "message": {"text": _plain(f"{case.title}: {remark.text}")},
        "locations": [{"physicalLocation": in_file, "logicalLocations": [in_cluster]}],
    }


def _uri(source: str) -> str:
    """Return a file's URI, relative to the working directory if possible, since viewers look in the repository."""
    path = Path(os.path.abspath(source))
    if path.is_relative_to(here := Path.cwd()):
        return quote(os.fsencode(path.relative_to(here).as_posix()))
    return path.as_uri()


def _plain(text: str) -> str:
    """Escape a message. Even in plain text, viewers take `{0}` for a placeholder and `[a](b)` for a link."""
    return printable(text).replace("{", "{{").replace("}", "}}").replace("](", "] (")
