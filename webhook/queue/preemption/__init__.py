"""Preemption: which pods to stop so that a waiting workload fits, and why evictions cannot go on for ever."""
