"""Files and in-memory objects as streams of named entries."""
