"""FairShare: a tree of quotas, and the queue in front of it."""
