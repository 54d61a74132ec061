"""What a CI report says about one object, before it is given a form."""

from typing import Literal, NamedTuple

from webhook.admission.offline import Checked
from webhook.cli.verdicts import title_of
from webhook.manifests.files import Document
from webhook.model.errors import FieldPath

NOT_CHECKED = "not-checked"

Severity = Literal["error", "warning", "note"]


class Remark(NamedTuple):
    severity: Severity
    code: str
    text: str
    path: FieldPath = ()


class ReportCase(NamedTuple):
    title: str
    document: Document
    remarks: list[Remark]
    """The case fails if one of the remarks is an error."""


def case_of(result: Checked, document: Document) -> ReportCase:
    decision = result.decision
    remarks = [Remark("error", "uncountable", decision.error)] if decision.error else []
    remarks += (Remark("error", finding.code, str(finding), finding.path) for finding in decision.violations)
    remarks += (Remark("warning", NOT_CHECKED, f"not checked: {problem}", problem.path) for problem in decision.unread)
    remarks += (Remark("warning", finding.code, str(finding), finding.path) for finding in decision.notices)
    remarks += (Remark("note", finding.code, f"audit: {finding}", finding.path) for finding in decision.audited)
    return ReportCase(title_of(result), document, remarks)
