"""Workloads, the unit of the queue: which pods start together, what they cost, and which run and wait."""
