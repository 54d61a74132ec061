"""Pods: their records, what they ask for, and what owns them."""
