"""One module for each project. Each has `KINDS`, which `adapters/table.py` gathers."""
