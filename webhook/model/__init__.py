"""Compact records of Kubernetes objects, and the indexed cluster."""
