"""One module for each project. Each has `KINDS`, which `adapters/table.py` gathers.

A new module's test goes in `tests/adapters/kinds/test_MODULE.py`. `make generate` then adds its kinds to the chart.
"""
