"""The answer to a review, and the one place where a policy's mode is applied."""

from msgspec import Struct, field

from webhook.adapters.templates import NotRead
from webhook.model.decoding import Json, Reference
from webhook.model.errors import FieldError
from webhook.model.pods.pod import Pod
from webhook.model.text import listed, printable, shortened, with_note
from webhook.rules.attributes import Finding, LeftToKueue
from webhook.rules.device_limit.booking import Booking

MOST_FINDINGS = 20
# Past 4,096 characters in all, the API server cuts each warning to 256. It drops any with a control character.
_LONGEST_WARNING = 500
_MOST_WARNINGS = 8
_PASSING_CODES = ("busy", "node-held", "queue-gate-missing")


class Decision(Struct):
    violations: list[Finding] = field(default_factory=list)
    """The findings for which the object is refused."""
    notices: list[Finding] = field(default_factory=list)
    """The findings that the user is warned of."""
    audited: list[Finding] = field(default_factory=list)
    """What policies in `Audit` mode would have said."""
    error: str = ""
    """A refusal that comes from no policy."""
    status: int = 403
    patch: list[Json] = field(default_factory=list)
    mutated: Json | None = None
    missing: list[Reference] = field(default_factory=list)
    """Objects that the decision needed and the cache lacks. They may have been made a moment ago."""
    unproven_pod: Pod | None = None
    """A new pod that says Kueue has admitted it. The cache does not show that, but may be about to."""
    booking: Booking | None = None
    """What the server must get into the ledger of totals before it may admit the object."""
    left_to_kueue: LeftToKueue | None = None
    is_final: bool = False
    unread: list[FieldError] = field(default_factory=list)
    """The parts of a workload that were not checked."""

    def add(self, finding: Finding) -> None:
        mode = finding.policy.spec.mode
        if mode == "Audit":
            self.audited.append(finding)
        elif mode == "Enforce" and finding.refuses:
            self._refuse(finding)
        else:
            self.notices.append(finding)

    def add_unless_said(self, finding: Finding) -> None:
        findings_so_far = (finding for _, findings in self.outcomes for finding in findings)
        if not any(_gist(earlier) == _gist(finding) for earlier in findings_so_far):
            self.add(finding)

    def _refuse(self, finding: Finding) -> None:
        """Add a violation. One refusal that waiting cannot cure makes the whole answer final."""
        if not self.is_final and not finding.retryable and finding.code not in _PASSING_CODES:
            self.is_final = True
            self.violations = [earlier._replace(retryable=False) for earlier in self.violations]
        self.violations.append(finding._replace(retryable=False) if self.is_final and finding.retryable else finding)

    @property
    def allowed(self) -> bool:
        return not self.violations and not self.error

    @property
    def mistakes(self) -> list[FieldError]:
        """Return the problems of the parts that were not checked because they are malformed."""
        return [problem for problem in self.unread if not isinstance(problem, NotRead)]

    @property
    def message(self) -> str:
        """Return the text of the refusal. A policy's own message comes once, after the last of its findings."""
        if self.error:
            return printable(self.error)
        texts = [violation.without_note for violation in self.violations]
        last = {finding.policy: position for position, finding in enumerate(self.violations[:MOST_FINDINGS])}
        for policy, position in last.items():
            texts[position] = with_note(texts[position], policy.spec.note)
        return printable(listed(texts, MOST_FINDINGS, "; "))

    @property
    def warnings(self) -> list[str]:
        notices = [(notice.without_note, notice.policy.spec.note) for notice in self.notices[:_MOST_WARNINGS]]
        mistakes = [(f"gpuwarden did not check {problem}", "") for problem in self.mistakes[:_MOST_WARNINGS]]
        return [_warning(printable(text), printable(note)) for text, note in [*notices, *mistakes][:_MOST_WARNINGS]]

    @property
    def outcomes(self) -> list[tuple[str, list[Finding]]]:
        """Return the findings, grouped by what came of them. Outcomes without any are left out."""
        groups = []
        if self.violations:
            groups.append(("refused", self.violations))
        if self.notices:
            groups.append(("warned", self.notices))
        if self.audited:
            groups.append(("audited", self.audited))
        return groups


def _warning(text: str, note: str) -> str:
    """Return a warning with the policy's note, cut to size. If both are long, each gets half the room."""
    room = _LONGEST_WARNING - len(with_note("", note))
    return shortened(with_note(shortened(text, max(room, _LONGEST_WARNING // 2)), note), _LONGEST_WARNING)


def _gist(finding: Finding) -> tuple[str, ...]:
    """Return what identifies a finding. That includes the mode, which may have changed since the review began."""
    return finding.policy.name, finding.policy.spec.mode, finding.code
