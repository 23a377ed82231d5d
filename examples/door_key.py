"""MiniGrid's DoorKey, whose observations are dictionaries of images, as a tabular world.

pip install minigrid
dynaplan run examples/door-key.toml
"""


def make_state_key(observation):
    """Return the agent's direction and its partial view as a hashable key."""
    return int(observation["direction"]), observation["image"].tobytes()
