"""The leader's work: holds, the queue and policy status."""
