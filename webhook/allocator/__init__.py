"""The allocator, which predicts whether a pod can be scheduled, on which node, or why not."""
