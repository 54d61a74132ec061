"""Namespaces, and the objects that shape or limit what is created in them."""
