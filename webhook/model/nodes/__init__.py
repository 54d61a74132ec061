"""Nodes: their labels, taints and resources, and what is free on each."""
