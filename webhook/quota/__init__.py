"""The limits on how much more a workload may use: the tree of shares, DeviceLimit totals, and ResourceQuotas."""
