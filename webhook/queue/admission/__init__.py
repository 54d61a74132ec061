"""The queue's part at admission: the gate, and what could never get through it."""
