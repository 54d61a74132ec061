"""Where cluster state comes from: the API server, or files."""
