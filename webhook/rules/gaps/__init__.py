"""Checks for policies that limit nothing, or name what the cluster lacks. They warn, and never refuse."""
