"""The three solvers. They share the steps in `dmca.clustering`, and do not import each other."""
