"""The `World` interface and its implementations: finite MDPs, PinBall boards and third-party environments."""
