"""From an AdmissionReview to its answer, without I/O."""
