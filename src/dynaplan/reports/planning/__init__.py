"""The reports of `dynaplan plan`, and of planning studies."""
