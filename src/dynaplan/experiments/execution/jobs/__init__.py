"""Construction and stepping of one run: an agent, a world and a driver."""
