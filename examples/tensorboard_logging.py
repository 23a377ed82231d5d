"""Log each run's episodes to TensorBoard while the runs go on.

pip install tensorboardX tensorboard
python examples/tensorboard_logging.py &
tensorboard --logdir runs/tensorboard
"""

from collections import Counter

from tensorboardX import SummaryWriter  # torch.utils.tensorboard has the same class

import dynaplan


class TensorBoardLogger:
    """A callback for `dynaplan.run` that writes one TensorBoard run for each agent and scored seed."""

    def __init__(self, directory):
        self.directory = directory
        self.writers, self.step_counts, self.logged_count = {}, Counter(), 0

    def __call__(self, episodes):
        new_episodes, self.logged_count = episodes[self.logged_count :], len(episodes)  # rows are only appended
        setting_names = episodes.columns[1 : episodes.columns.index("seed")]  # swept and varied settings
        for episode in new_episodes.filter(tuning=False, cut_short=False).iter_rows(named=True):
            settings = [f"{name}={episode[name]}" for name in setting_names if episode[name] is not None]
            run_name = "/".join([episode["agent"], *settings, f"seed-{episode['seed']}"])
            if run_name not in self.writers:
                self.writers[run_name] = SummaryWriter(f"{self.directory}/{run_name}", flush_secs=1)
            self.step_counts[run_name] += episode["length"]
            for column in ("return", "length"):
                self.writers[run_name].add_scalar(f"episode/{column}", episode[column], self.step_counts[run_name])

    def close(self):
        for writer in self.writers.values():
            writer.close()


if __name__ == "__main__":
    experiment = {"seeds": 2, "steps": 30_000, "world": {"source": "CartPole-v1"}, "agents": {"ddqn": {}}}
    logger = TensorBoardLogger("runs/tensorboard")
    try:
        print(dynaplan.run(experiment, "runs/cart-pole", callback=logger).summary())
    finally:
        logger.close()
