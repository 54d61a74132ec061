"""The queue's decisions: whose turn it is, whom to stop, and what to take back. Start reading at `cycle.py`."""
