"""The leader's side of FairShare: it releases gated pods, evicts, and says why pods wait."""
