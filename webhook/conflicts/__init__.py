"""Warnings about policies that get in the way of a Reservation, of a rollout or of each other."""
