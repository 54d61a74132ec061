"""Measures gpuwarden against its targets. Run `python -m benchmarks --help`."""
