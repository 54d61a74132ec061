"""Whose turn it is: fair order between shares, and who is passed over within one.

The order within one share is in `workloads/order_in_share.py`, since the index keeps its lines sorted.
"""
