"""What a pod requests in all, from its containers, sidecars and init containers, as the scheduler adds it up."""

from webhook.model.budget import Pause, paced
from webhook.model.resources import Resources

NOTHING: Resources = {}
"""Most pods request no devices, and share this one empty mapping."""


def effective_requests(members: list[tuple[Resources, bool]], pause: Pause) -> Resources:
    """Return what the containers request together. `members` pairs each one's requests with whether it keeps running.

    Containers and sidecars add up. An init container runs beside the sidecars before it. The larger sum wins.

    A container costs time only for the names that it has. For any other name its sum is that of the sidecars
    so far, which the final sum includes.
    """
    if len(members) == 1:
        return members[0][0]
    running: dict[str, int] = {}
    peak: dict[str, int] = {}
    for amounts, stays in paced(members, pause):
        for name in paced(amounts, pause):
            together = running.get(name, 0) + amounts[name]
            peak[name] = max(peak.get(name, 0), together)
            if stays:
                running[name] = together
    return peak or NOTHING
