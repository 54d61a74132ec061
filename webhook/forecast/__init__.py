"""Runs the queue forward on a copy of the cluster, to estimate starts and to preview what other policies would do."""
