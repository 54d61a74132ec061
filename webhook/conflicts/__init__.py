"""What can keep a Reservation's owner from running, other policies included."""
