"""MCA, FNMTF and the fitted model."""
