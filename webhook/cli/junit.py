"""JUnit XML, in the part of the format that Ant's and Jenkins' schemas both accept.

Neither has attributes for a test's file and line, so the file is its class and each line of text starts with both.
All text goes through `printable`, since XML has no way to write most control characters.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from datetime import datetime
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from webhook.cli.cases import NOT_CHECKED, Remark, ReportCase
from webhook.model.text import printable, timestamp


def as_junit(cases: Sequence[ReportCase], now: datetime) -> bytes:
    by_file = defaultdict[str, list[ReportCase]](list)
    for case in cases:
        by_file[printable(case.document.source)].append(case)
    root = Element("testsuites")
    for number, (file, file_cases) in enumerate(by_file.items()):
        suite = SubElement(root, "testsuite", name=file, package="gpuwarden", id=str(number), hostname="localhost")
        _fill(suite, file, file_cases)
        tests, failures, skipped = (str(len(suite.findall(f".//{tag}"))) for tag in ("testcase", "failure", "skipped"))
        suite.attrib |= {"tests": tests, "failures": failures, "errors": "0", "skipped": skipped}
        suite.attrib |= {"time": "0", "timestamp": timestamp(now).removesuffix("Z")}
    indent(root)
    return bytes(tostring(root, encoding="utf-8", xml_declaration=True))


def _fill(suite: Element, file: str, cases: list[ReportCase]) -> None:
    SubElement(suite, "properties")
    seen, output_lines = Counter[str](), []
    for case in cases:
        seen[case.title] += 1
        # GitLab shows only one of the tests that share a name.
        name = case.title if seen[case.title] == 1 else f"{case.title} ({seen[case.title]})"
        test = SubElement(suite, "testcase", name=printable(name), classname=file, time="0")
        lines = [_located(case, remark) for remark in case.remarks]
        if error := next((remark for remark in case.remarks if remark.severity == "error"), None):
            SubElement(test, "failure", type=error.code, message=_located(case, error)).text = "\n".join(lines)
            continue
        if unread := next((remark for remark in case.remarks if remark.code == NOT_CHECKED), None):
            SubElement(test, "skipped", message=_located(case, unread))
        output_lines += lines
    SubElement(suite, "system-out").text = "\n".join(output_lines)
    SubElement(suite, "system-err")


def _located(case: ReportCase, remark: Remark) -> str:
    return printable(f"{case.document.where(remark.path)}: {remark.severity}: {case.title}: {remark.text}")
