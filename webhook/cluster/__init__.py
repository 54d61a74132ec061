"""The cluster as gpuwarden sees it, and what the API server does to objects before any webhook does."""
