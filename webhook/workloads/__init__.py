"""The unit of the queue: which pods start together, what they cost, and who runs and waits."""
