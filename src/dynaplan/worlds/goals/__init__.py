"""Goals that an environment announces: their detection, their encoding, and the test for success."""
