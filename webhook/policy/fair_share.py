"""The schema of FairShare."""

from webhook.policy.common import Spec


class FairShare(Spec):
    """One node in a tree of quotas that teams may borrow from each other."""
