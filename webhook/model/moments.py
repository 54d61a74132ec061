"""The moments before and after all others, which stand for a time that never comes or is not known."""

from datetime import UTC, datetime

NEVER = datetime.min.replace(tzinfo=UTC)
FOREVER = datetime.max.replace(tzinfo=UTC)
LONGEST_SECONDS = 10**9
"""About 30 years. Kubernetes accepts longer times than a `timedelta` can hold."""
