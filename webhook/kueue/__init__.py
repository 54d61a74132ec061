"""Kueue's objects as policies, for `gpuwarden import kueue`. Start with `convert.py`."""
