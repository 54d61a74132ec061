"""Label selectors, as lists of requirements that must all hold."""

from itertools import islice

import msgspec

from webhook.model.decoding import Partial
from webhook.model.nodes.constraints import LabelRequirements, Requirement

MOST_SELECTOR_VALUES = 256
"""A selector with more keys and values than this is left to the scheduler."""

SELECTS_NOTHING: LabelRequirements = (Requirement("", "In"),)


class RawLabelSelector(Partial):
    match_labels: dict[str, str] = msgspec.field(default_factory=dict)
    match_expressions: tuple[Requirement, ...] = ()


def read_label_selector(selector: RawLabelSelector | None) -> LabelRequirements:
    """Return the selector's requirements. Reading stops once they are sure to exceed `MOST_SELECTOR_VALUES`."""
    if selector is None:
        return SELECTS_NOTHING
    match_labels = islice(selector.match_labels.items(), MOST_SELECTOR_VALUES)
    return (
        *(Requirement(key, "In", (value,)) for key, value in match_labels),
        *selector.match_expressions[: MOST_SELECTOR_VALUES + 1],
    )


def selector_size(requirements: LabelRequirements) -> int:
    """Return the number of keys and values in a selector."""
    return sum(1 + len(requirement.values) for requirement in requirements)
