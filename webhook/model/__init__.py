"""Compact records of Kubernetes objects, and the indexes over them."""
