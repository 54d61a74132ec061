"""The rules of each policy kind: what it refuses, warns about and changes."""
