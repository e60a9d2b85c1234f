"""Each algorithm, written once for RDDs, DStreams and every executor."""
