"""Workloads that need a node which does not exist yet."""
