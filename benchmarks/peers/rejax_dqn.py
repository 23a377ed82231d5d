"""rejax's double DQN on its compiled CartPole, at the thesis's sizes. Prints its steps per second."""

from rejax_timing import measure_rate

print(measure_rate(5000, (128, 128, 64, 64), batch_size=16, updates_per_step=4, replay_size=10_000))
