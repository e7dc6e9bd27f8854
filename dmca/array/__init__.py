"""Blocked linear algebra: factors as dask arrays, matrix operators, and passes as task graphs."""
