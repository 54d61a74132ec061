"""The queue run forward on a copy of the cluster: estimated starts, and what other policies would do."""
