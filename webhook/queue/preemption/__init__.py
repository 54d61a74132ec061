"""Whom to evict so that an entry fits, and why that ends."""
