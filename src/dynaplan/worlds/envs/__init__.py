"""The built-in worlds as Gymnasium environments."""
