"""Serving certificates and their rotation."""
