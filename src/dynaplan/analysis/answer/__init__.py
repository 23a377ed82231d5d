"""Generation of the answer text: whether options improved the score, by how much, and why."""
