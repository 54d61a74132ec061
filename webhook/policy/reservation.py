"""The schema of Reservation."""

from webhook.policy.common import Spec


class Reservation(Spec):
    """Holds whole nodes for a window of time."""
