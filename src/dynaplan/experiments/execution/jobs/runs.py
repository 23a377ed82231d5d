"""One run: an agent and a driver, advanced one rollout segment at a time."""

import math
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from typing import Any, NamedTuple

import numpy as np

from dynaplan.core import episode_log, saving
from dynaplan.core.arrays import Arrays, IntArray, RecordArray
from dynaplan.core.episode_log import INTERRUPTED, RolloutSegment
from dynaplan.core.seeding import GlobalGenerators
from dynaplan.experiments.configuration.run_configs import RunConfig
from dynaplan.experiments.execution.coverage import CoverageTracker
from dynaplan.experiments.execution.jobs import engines
from dynaplan.worlds.world import World


class GreedyEvaluation(NamedTuple):
    greedy_return: float
    optimal_return: float
    """The optimal return at the time of the evaluation."""
    is_near_optimum: bool
    """Whether the suboptimality of the greedy policy is within the tolerance `budget.within`."""


class Run:
    def __init__(
        self, config: RunConfig, seed: int, models: Mapping[str, Arrays], compiled: bool = True, batched: bool = False
    ) -> None:
        self.config, self.seed, self.budget = config, seed, config.run.budget
        # Compiled runs do not use the global random generators, and so need not acquire their lock.
        self._generators = GlobalGenerators(seed) if config.runs_user_code else nullcontext()
        with self._generators:
            self.agent = engines.make_agent(config, seed, models, batched)
            self.driver = engines.make_driver(config, self.agent, seed, compiled)
        self.coverage = CoverageTracker(config.world, self.driver) if self.budget.coverage else None
        self.log = episode_log.make_episode_log(self.budget)
        self.evaluation_steps = np.array(self.budget.compute_evaluation_steps(), int)
        self.evaluations: list[GreedyEvaluation] = []
        self._freeze_if_due()

    @property
    def finished(self) -> bool:
        return episode_log.is_finished(self.log, self.budget)

    @property
    def progress(self) -> float:
        unit = "steps" if self.budget.steps else "episodes"
        return float(self.log.progress[unit] / getattr(self.budget, unit))

    def advance(self) -> None:
        with self._generators:
            self.driver.run_segment(self._prepare_next_segment(), self.log)
            self.finish_segment()

    def save(self) -> Arrays | None:
        agent_arrays, driver_arrays = self.agent.save(), self.driver.save_state()
        if agent_arrays is None or driver_arrays is None:
            return None
        run_arrays = saving.flatten_arrays(self.log, "log/") | {"evaluations": np.reshape(self.evaluations, (-1, 3))}
        run_arrays |= self.coverage.save() if self.coverage else {}
        return run_arrays | saving.add_prefix("agent/", agent_arrays) | saving.add_prefix("driver/", driver_arrays)

    def restore(self, arrays: Arrays) -> None:
        self.log = saving.unflatten_arrays(self.log, arrays, "log/")
        self.evaluations = [GreedyEvaluation(*values) for values in arrays["evaluations"].tolist()]
        if self.coverage:
            self.coverage.restore(arrays)
        self.agent.restore(saving.select_prefix("agent/", arrays))
        self.driver.restore_state(saving.select_prefix("driver/", arrays))

    def make_row(self) -> dict[str, Any]:
        """Return the results of the finished run, by the column names of `run_files.SCHEMA`."""
        counters, episodes = self.log.progress, episode_log.collect_episodes(self.log)
        scored_episodes = episodes[counters["random_episodes"] :]
        complete_returns = scored_episodes["reward"][scored_episodes["ending"] != INTERRUPTED]
        acting_steps = counters["steps"] - counters["random_steps"]
        acting_reward = counters["total_reward"] - counters["random_reward"]
        if not acting_steps:
            raise ValueError(
                f"the random phase used up the whole run ({counters['steps']} steps); "
                "lower random_episodes or random_steps"
            )
        greedy_returns, optimal_returns, is_near = np.reshape(self.evaluations, (-1, 3)).T
        remains_near = np.logical_and.accumulate(is_near[::-1] > 0)[::-1]
        near_optimum_steps = self.evaluation_steps[remains_near]
        is_evaluated = len(greedy_returns) > 0
        task_columns = task_log.save() if (task_log := getattr(self.driver, "task_log", None)) else {}
        success_steps = task_columns["success_steps"][counters["random_episodes"] :] if task_columns else None
        return {
            "backend": self.agent.backend,
            "steps": int(counters["steps"]),
            "random_steps": int(counters["random_steps"]),
            "random_episodes": int(counters["random_episodes"]),
            "option_count": len(self.agent.option_names),
            **self.agent.get_counters(),
            **(self.coverage.make_columns(int(counters["steps"])) if self.coverage else {}),
            # Without a complete episode, the score is the return of the episode in progress.
            "mean_return": float(complete_returns.mean() if len(complete_returns) else acting_reward),
            "reward_per_step": float(acting_reward / acting_steps),
            "greedy_return": float(greedy_returns.mean()) if is_evaluated else None,
            "steps_to_optimum": float(near_optimum_steps.min(initial=counters["steps"])) if is_evaluated else None,
            "arrived": bool(len(near_optimum_steps)) if is_evaluated else None,
            "steps_per_task": _compute_steps_per_task(scored_episodes, self.config.world, success_steps),
            "success_rate": _compute_success_rate(scored_episodes) if self.config.world.has_goals else None,
            **task_columns,
            "length": episodes["length"].copy(),
            "return": episodes["reward"].copy(),
            "goal": episodes["goal"].copy(),
            "ending": episodes["ending"].copy(),
            "marks": self.log.cumulative_rewards,
            "greedy": greedy_returns.copy(),
            "best": optimal_returns.copy(),
        }

    def get_schedule_time(self) -> tuple[int, int]:
        """Return the numbers of episodes and steps since the end of the random phase.

        In a world with tasks, an episode in progress is counted, since it may have started a new task.
        """
        segment = episode_log.compute_next_segment(self.log, self.budget, 1)
        is_in_progress = bool(self.config.world.task_space and self.log.progress["length"])
        return max(0, segment.elapsed_episodes + is_in_progress), segment.elapsed_steps

    def close(self) -> None:
        if environment := getattr(self.driver, "environment", None):  # compiled drivers have none
            environment.close()

    def _prepare_next_segment(self) -> RolloutSegment:
        """Grow the log if needed, and return a segment that ends at the next refit or evaluation at the latest."""
        self.log = episode_log.ensure_episode_capacity(self.log)
        step_count = int(self.log.progress["steps"])
        stop_steps = [
            step_count + self.driver.segment_steps,
            self._get_next_refit(),
            *self.evaluation_steps[len(self.evaluations) :][:1],
        ]
        return episode_log.compute_next_segment(self.log, self.budget, int(min(stop_steps)) - step_count)

    def finish_segment(self) -> None:
        """Refit options, check for divergence and evaluate the greedy policy, each only if it is due."""
        step_count = self.log.progress["steps"]
        if episode_log.end_random_phase_if_due(self.log, self.budget) or step_count >= self._get_next_refit():
            self.agent.refit_options()
        self._freeze_if_due()
        self.agent.check_divergence()
        if (
            len(self.evaluations) < len(self.evaluation_steps)
            and step_count == self.evaluation_steps[len(self.evaluations)]
        ):
            self.evaluations.append(self._evaluate_greedy_policy())

    def _freeze_if_due(self) -> None:
        if self.budget.frozen and self.log.progress["acting"] and not self.agent.is_frozen:
            self.agent.freeze()

    def _get_next_refit(self) -> float:
        """Return the run's step count at the next refit of the options, which is always ahead unless one is due now."""
        return math.inf if self.agent.is_frozen else self.agent.next_refit

    def _evaluate_greedy_policy(self) -> GreedyEvaluation:
        from dynaplan.dynamic_programming.evaluation import get_evaluator

        mdp = self.config.world.mdp
        assert mdp is not None
        evaluator = get_evaluator(mdp, self.config.world_key, *self.get_schedule_time())
        greedy_return = evaluator.evaluate_policy(self.agent.compute_greedy_actions(mdp.state_count, mdp.action_count))
        if not math.isfinite(greedy_return):
            raise FloatingPointError("the agent's values are NaN")
        suboptimality = evaluator.target_return - greedy_return
        return GreedyEvaluation(
            greedy_return, evaluator.best_return, suboptimality <= self.budget.within * evaluator.scale
        )


def _compute_success_rate(episodes: RecordArray) -> float:
    """Return the fraction of the finished `episodes` that reached their goal, or 0 if none finished."""
    return float((episodes["goal"] >= 0).sum() / max(1, (episodes["ending"] != INTERRUPTED).sum()))


def _compute_steps_per_task(episodes: RecordArray, world: World, success_steps: IntArray | None) -> float | None:
    """Return the mean number of steps per task in the records `episodes`, or None if `world` has no goals.

    `success_steps` has the step of the first success of each finished episode, if an episode can outlast that.
    An episode that ends without reaching its goal counts as `world.episode_limit` steps, so that early termination does
    not improve the score. An episode that the end of the run interrupted adds its steps but not to the episode count,
    so that stalling does not improve it either.
    """
    if not world.has_goals:
        return None
    is_finished = episodes["ending"] != INTERRUPTED
    has_missed_goal = is_finished & (episodes["goal"] < 0)
    steps = np.maximum(episodes["length"], has_missed_goal * world.episode_limit)
    if success_steps is not None:
        steps[is_finished] = np.where(success_steps > 0, success_steps, steps[is_finished])
    episodes_per_task = world.settings.tasks.every if world.settings.tasks else 1
    return float(steps.sum() / max(1, is_finished.sum()) * episodes_per_task)


class RunBatch:
    """Runs in a JAX world that advance as one `vmap` batch. They have the same shapes and step count.

    The agent state of an individual run is valid only after `detach_members`.
    """

    def __init__(self, runs: Sequence[Run]) -> None:
        from dynaplan.neural.batch_driver import BatchDriver

        self.runs = runs
        self._driver = BatchDriver([run.driver for run in runs])  # type: ignore[misc]
        self.errors: dict[Run, FloatingPointError] = {}
        """The error of each failed run. It stays in the batch, since a new batch shape would be recompiled."""

    def advance(self) -> None:
        """Advance every run by one segment."""
        active_runs = [run for run in self.runs if run not in self.errors]
        for run in active_runs:  # a batch cannot stop for one run's full episode log
            run.log = episode_log.ensure_episode_capacity(run.log, run.driver.segment_steps)
        segments = {index: run._prepare_next_segment() for index, run in enumerate(self.runs) if run not in self.errors}
        errors = self._driver.run_segment(segments, [run.log for run in self.runs])
        self.errors |= {self.runs[index]: error for index, error in errors.items()}
        for run in active_runs:
            episode_log.end_random_phase_if_due(run.log, run.budget)

    def detach_members(self) -> None:
        """Copy the batched state to each run, so that it can be saved or its agent inspected."""
        self._driver.copy_to_runs()


def make_batch(members: Sequence[Any]) -> Any:
    """Return a `RunBatch` or a `PretrainingBatch`, according to the type of `members`."""
    from dynaplan.neural.models.pretraining.base import PretrainingBatch

    return RunBatch(members) if isinstance(members[0], Run) else PretrainingBatch(members)
