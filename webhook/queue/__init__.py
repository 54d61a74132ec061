"""Whose turn it is, whom to stop, and what to undo. `cycle.py` is the whole decision."""
