"""The schema of the five policy kinds, and matching."""
