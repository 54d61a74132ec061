"""The HTTPS server: routes, probes and metrics."""
