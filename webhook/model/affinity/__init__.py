"""Rules between pods: host ports, pod affinity and topology spread."""
