"""The queue's part in admission: adding the gate, and refusing what could never get through it."""
