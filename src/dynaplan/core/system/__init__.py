"""Memory, standard streams and process-wide settings."""
