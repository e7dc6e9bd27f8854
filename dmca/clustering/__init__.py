"""Steps that the solvers share."""
