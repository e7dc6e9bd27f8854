"""Work on a fitted solution: tests, cross-validation, contributions and prediction."""
