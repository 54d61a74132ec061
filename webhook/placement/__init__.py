"""Where a workload would run: `assign` gives its nodes, or the reason why not."""
