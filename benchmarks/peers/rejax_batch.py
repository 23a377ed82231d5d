"""rejax's double DQN on gymnax's CartPole at the thesis's sizes, under `vmap`. Prints its steps per second.

The arguments are the number of seeds, the size of the replay and the number of steps.
"""

import sys

from rejax_timing import measure_rate

seed_count, replay_size, step_count = map(int, sys.argv[1:])
print(
    measure_rate(
        step_count,
        (128, 128, 64, 64),
        batch_size=16,
        updates_per_step=4,
        replay_size=replay_size,
        seed_count=seed_count,
    )
)
