"""The queue as people see it: its shares, and who waits in what order."""
