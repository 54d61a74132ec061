"""The released commits, from the repository's own history."""

import subprocess
from pathlib import Path

RELEASES = ("5dea4a0", "e6058ec")
"""Oldest first. Each release adds its commit: see "A release" in docs/extending.md."""
FIRST_RELEASE, SECOND_RELEASE = RELEASES[:2]
REPOSITORY = Path(__file__).parents[2]


class HistoryMissing(Exception):
    pass


def git(*args, repository=REPOSITORY):
    """Returns the output as bytes. Raises HistoryMissing in a shallow clone or a source archive."""
    try:
        result = subprocess.run(["git", "-C", repository, *args], capture_output=True)
    except FileNotFoundError:
        raise HistoryMissing("git is not installed") from None
    if result.returncode:
        raise HistoryMissing(result.stderr.decode().strip())
    return result.stdout


def export_released(commit, folder):
    """Writes the commit's code and chart into the folder, and returns the folder."""
    subprocess.run(["tar", "-x", "-C", folder], input=git("archive", commit, "webhook", "charts"), check=True)
    return folder
