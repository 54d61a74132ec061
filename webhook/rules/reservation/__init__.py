"""Reservation: which nodes are held, against whom, and what admission does about it."""
