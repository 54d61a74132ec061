"""The Kubernetes dialect of CEL."""
