"""Whether a pod can be scheduled, where, and why not."""
