"""gpuwarden, a GPU admission webhook for Kubernetes."""

__version__ = "0.1.0"
