"""The second and third questions of `compare`: whether options help to solve new tasks, and to plan."""

import math
from typing import Any

from dynaplan.analysis.answer import questions
from dynaplan.analysis.answer.questions import (
    GOALS_PER_SEED,
    NEW_TASKS_QUESTION,
    PLANNING_QUESTION,
    PlanningRecord,
    QuestionRecord,
)
from dynaplan.api.comparison.defaults import HIGH_PLANNING_STEPS, LOW_PLANNING_STEPS, has_environment_goals
from dynaplan.api.comparison.random_walk import measure_random_walk
from dynaplan.core.errors import InputError
from dynaplan.experiments.configuration.experiment_plan import ExperimentPlan, make_plan
from dynaplan.experiments.execution.runner import StageProgressCallback, execute_plan
from dynaplan.experiments.execution.workers.pools import WorkerPool
from dynaplan.experiments.storage.result_store import ResultStore
from dynaplan.settings.base import normalize_key
from dynaplan.settings.experiment import Experiment, validate_experiment
from dynaplan.settings.options import OptionSettings
from dynaplan.worlds.loading import load_world
from dynaplan.worlds.world import World
lazy from dynaplan.analysis.planning.many_goals import MAX_ACCEPTABLE_LOSS
lazy from dynaplan.api.planning import measure_planners
lazy from dynaplan.planning.goal_free_mdp import GoalFreeMdp

RANDOM_STEPS_PER_PAIR = 20
"""A random walk then visits nearly every state-action pair, so that new tasks test planning and not exploration."""
PLANNING_REVISION = 2
"""Increment this when a change alters the planners' measurements, so that stored ones are not reused."""
MAX_WALK_STEPS, WALK_RUN_COUNT = 20_000, 10
"""The random walk is as long as `WALK_RUN_COUNT` runs, up to `MAX_WALK_STEPS`."""
_TASK_SPECIFIC_SETTINGS = ("goals", "only_listed_goals", "changes", "tasks", "limit_random_episodes")
"""Settings of `[world]` that tasks and planners replace."""


class QuestionRunner:
    """Runs the additional measurements of an experiment with `questions = true`. The constructor writes no file."""

    def __init__(self, plan: ExperimentPlan, store: ResultStore) -> None:
        self.plan, self.store = plan, store
        self.world = next(iter(plan.run_configs.values())).world
        self.directory = questions.get_questions_directory(plan.manifest)
        self.skip_reasons: dict[str, str] = {}
        self.new_tasks_plan: ExperimentPlan | None = None
        if has_environment_goals(self.world):  # the experiment's own episodes are new tasks
            return
        try:
            self.new_tasks_plan = make_plan(self._build_new_tasks_experiment())
        except InputError as error:
            self.skip_reasons[NEW_TASKS_QUESTION] = _format_skip_reason(error)

    @property
    def new_tasks_store(self) -> ResultStore:
        return ResultStore(self.store.directory / self.directory / questions.NEW_TASKS_DIRECTORY)

    def run_questions(self, pool: WorkerPool, progress: StageProgressCallback) -> None:
        """Run the measurements that are missing from the results directory."""
        stored_record = questions.read_record(self.store.directory / self.directory) or QuestionRecord()
        planning = (
            stored_record.planning if self._is_reusable(stored_record.planning) else self._measure_planning(progress)
        )
        manifest = self.plan.manifest
        step_count = min(MAX_WALK_STEPS, WALK_RUN_COUNT * (manifest.budget.steps or MAX_WALK_STEPS))
        walk = measure_random_walk(self.world, step_count, manifest.first_seed)
        record = QuestionRecord(left_out=self.skip_reasons, planning=planning, random_walk=walk)
        self.store.open_output_directory().write_file(
            str(self.directory / questions.RECORD_FILE), record.model_dump_json(indent=1).encode()
        )
        if self.new_tasks_plan:
            execute_plan(
                self.new_tasks_plan,
                self.new_tasks_store,
                pool,
                lambda stage, fraction: progress(f"New tasks. {stage}", fraction),
            )

    @property
    def _goal_count(self) -> int:
        return GOALS_PER_SEED * self.plan.experiment.seeds

    def _is_reusable(self, record: PlanningRecord | None) -> bool:
        """Return whether `record` is current.

        A user's environment can change without a change of key, so it never is.
        """
        if record is None or not self.world.is_determined_by_settings:
            return False
        expected = (PLANNING_REVISION, self.plan.experiment.first_seed, self._goal_count)
        return (record.revision, record.seed, len(record.look_aheads)) == expected

    def _build_new_tasks_experiment(self) -> Experiment:
        world, experiment = self.world, self.plan.experiment
        if not world.supports_tasks:
            raise InputError(f"A new task needs a goal that can be moved, and {world.name} announces none.")
        agent_table: dict[str, Any] = {"kind": "goal-space"}
        if world.is_tabular:
            agent_table["vary"] = {"planning_steps": [LOW_PLANNING_STEPS, HIGH_PLANNING_STEPS]}
        world_table = {
            key: value for key, value in self._make_goal_free_table().items() if normalize_key(key) != "start"
        }
        # A dataset holds the world's own goals and rewards, which the new tasks replace.
        pretraining = {key: value for key, value in experiment.pretraining.items() if normalize_key(key) != "dataset"}
        tables = {
            "title": f"New tasks on {world.name}",
            "seeds": experiment.seeds,
            "tuning_seeds": experiment.tuning_seeds,
            "first_seed": experiment.first_seed,
            "score": "steps-per-task",
            "world": world_table | {"tasks": {"goals": "anywhere", "starts": "anywhere", "announced": True}},
            "pretraining": {} if world.is_tabular else pretraining,
            "agents": {
                "goal-space": agent_table | {"options": {"source": "landmarks"}},
                "goal-space-without-options": agent_table | {"options": {"source": "none"}},
            },
        }
        return validate_experiment(tables | _compute_new_tasks_budget(world), NEW_TASKS_QUESTION, experiment.directory)

    def _measure_planning(self, progress: StageProgressCallback) -> PlanningRecord | None:
        if self.world.mdp is None:
            self.skip_reasons[PLANNING_QUESTION] = f"Planning needs known dynamics, and {self.world.no_mdp_reason}."
            return None
        seed = self.plan.experiment.first_seed
        try:
            goal_free_mdp = GoalFreeMdp(
                load_world(self._make_goal_free_table(), self.plan.experiment.directory, needs_task=False)
            )
            comparison = measure_planners(
                goal_free_mdp, OptionSettings(source="landmarks"), self._goal_count, seed, progress
            )
        except InputError as error:
            self.skip_reasons[PLANNING_QUESTION] = _format_skip_reason(error)
            return None
        assert comparison.option_record is not None
        loss = float(comparison.option_record.losses.mean())
        return PlanningRecord(
            rival=comparison.baseline.name,
            look_aheads=(comparison.baseline.look_aheads - comparison.compute_savings(comparison.baseline)).tolist(),
            rival_look_aheads=comparison.baseline.look_aheads.tolist(),
            build_look_aheads=comparison.option_record.planner.build_look_aheads,
            loss=loss if math.isfinite(loss) else None,
            loses_too_much=loss > MAX_ACCEPTABLE_LOSS,
            has_options=any(comparison.option_record.planner.levels),
            has_used_options=comparison.has_used_options,
            has_fallen_back=comparison.option_record.planner.fallback_name is not None,
            seed=seed,
            revision=PLANNING_REVISION,
        )

    def _make_goal_free_table(self) -> dict[str, Any]:
        """Return the `[world]` table without `_TASK_SPECIFIC_SETTINGS`."""
        world = self.world
        excluded_keys = (*_TASK_SPECIFIC_SETTINGS, "goal_pays") if world.is_tabular else _TASK_SPECIFIC_SETTINGS
        table = {
            key: value for key, value in self.plan.experiment.world.items() if normalize_key(key) not in excluded_keys
        }
        if world.mdp is not None and world.settings.goal_reward is None and world.has_trusted_dynamics:
            outcomes = world.mdp.build_dynamics().outcomes
            # If only terminal transitions are rewarded, a task needs a goal reward, or it has no objective.
            if not outcomes["reward"][~outcomes["terminal"]].any():
                table["goal_reward"] = float(outcomes["reward"].max(initial=0)) or 1.0
        return table


def _compute_new_tasks_budget(world: World) -> dict[str, int]:
    if world.mdp is None:
        return {"steps": 10_000}
    pair_count = int(world.mdp.is_open.sum()) * world.mdp.action_count
    random_steps = RANDOM_STEPS_PER_PAIR * pair_count
    return {"random_steps": random_steps, "steps": random_steps + max(3000, 2 * pair_count)}


def _format_skip_reason(error: InputError) -> str:
    return str(error).rpartition(f"{NEW_TASKS_QUESTION}: ")[2]
