"""Persistent state in the home directory: fit results by hash, JSON documents and each sweep's trial log."""
