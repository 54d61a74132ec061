"""FairShare: the tree of quotas, and what each share uses."""
