"""rejax's double DQN on gymnax's CartPole, 32-32 with batches of 32. Prints its best steps per second, over all seeds.

It runs one seed, and 30 under `vmap`. The argument is the size of its replay.
"""

import sys

from rejax_timing import measure_rate

replay_size = int(sys.argv[1])
settings = {"batch_size": 32, "updates_per_step": 1, "replay_size": replay_size}
print(max(measure_rate(1500, (32, 32), seed_count=seed_count, **settings) for seed_count in (1, 30)))
