"""Processes, schedulers, memory budgets and files."""
