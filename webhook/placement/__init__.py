"""Decides where a workload would run. `assign` returns its nodes, or the reason why it must wait."""
