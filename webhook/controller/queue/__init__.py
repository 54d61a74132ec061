"""The leader's side of the queue: it runs cycles, writes their decisions to the cluster, and says why pods wait."""
