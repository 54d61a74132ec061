"""gpuwarden, a GPU admission webhook for Kubernetes."""

__version__ = "0.2.0"
"""The only place that states it. `make generate` copies it to the chart, whose version is the image's tag."""
