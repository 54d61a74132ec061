"""The kinds of workload: how to read their pods and numbers, and how to suspend and resume them."""
