"""What keeps a large workload from waiting for ever, and backfill of what is set aside for it."""
