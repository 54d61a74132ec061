"""How much more a workload may have: the tree of shares, totals, and ResourceQuotas."""
