"""Driving a sweep: the search, early stopping, trial records and resuming."""
