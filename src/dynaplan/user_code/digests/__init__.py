"""Digests of the inputs of user code: files, installed packages and environment variables."""
