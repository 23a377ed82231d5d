"""Timing rejax's double DQN on gymnax's CartPole."""

import time

import jax
from rejax import DQN


def measure_rate(step_count, layers, batch_size, updates_per_step, replay_size, seed_count=1):
    """Return the best of three rates, in steps per second summed over all seeds. Several seeds run under `vmap`."""
    algorithm = DQN.create(
        env="CartPole-v1",
        agent_kwargs={"activation": "relu"},
        total_timesteps=step_count,
        eval_freq=step_count,
        skip_initial_evaluation=True,
        num_envs=1,
        num_epochs=updates_per_step,
        batch_size=batch_size,
        buffer_size=replay_size,
        fill_buffer=batch_size,
        polyak=1 - 2**-6,
        target_update_freq=1,
    )
    # `create` fixes the layers at 64-64.
    algorithm = algorithm.replace(agent=algorithm.agent.clone(hidden_layer_sizes=layers), eval_callback=lambda *_: ())
    key, train = jax.random.PRNGKey(0), algorithm.train
    if seed_count > 1:
        key, train = jax.random.split(key, seed_count), jax.vmap(train)
    compiled = jax.jit(train).lower(key).compile()

    def measure_seconds():
        start_time = time.perf_counter()
        jax.block_until_ready(compiled(key))
        return time.perf_counter() - start_time

    return seed_count * step_count / min(measure_seconds() for _ in range(3))
