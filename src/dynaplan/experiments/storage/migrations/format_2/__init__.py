"""Migrations from format 2 to format 3, with one module for each change."""
