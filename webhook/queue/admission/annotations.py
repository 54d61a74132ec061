"""Checks what an author says to the queue in annotations."""

from collections.abc import Iterator, Mapping

from webhook.adapters import marks
from webhook.model.errors import FieldPath
from webhook.policy.common import Policy, Spec
from webhook.rules.attributes import Finding


def bad_annotations(annotations: Mapping[str, str], policy: Policy[Spec]) -> Iterator[Finding]:
    for key, (pattern, meaning) in marks.FORMS.items():
        if key in annotations and not pattern.fullmatch(annotations[key]):
            path: FieldPath = ("metadata", "annotations", key)
            yield Finding(
                policy, "bad-annotation", f'{key} is "{annotations[key][:40]}"', f"it must be {meaning}", path
            )
