"""The `World` interface: the attributes and capabilities that agents, experiments and reports may query."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import gymnasium
import numpy as np

from dynaplan.core.agent import Agent
from dynaplan.core.arrays import Array, BoolArray, FloatArray
from dynaplan.settings.experiment import ScoreName
from dynaplan.settings.world import WorldSettings
from dynaplan.worlds.adapters.actions import ActionSet
from dynaplan.worlds.datasets.dataset import iterate_values
from dynaplan.worlds.finite.arrays import FiniteMDP
from dynaplan.worlds.finite.mdp import Mdp
from dynaplan.worlds.finite.tasks import TaskSpace
from dynaplan.worlds.goals.space import GoalEncoder, GoalSpace
from dynaplan.worlds.schedule import GoalSchedule
from dynaplan.worlds.vector_interfaces import JaxDynamics, PlanarGeometry, StateSampler, VectorTaskSpace

Environment = gymnasium.Env[Any, Any]
MAX_VALUE_HORIZON = 10_000
"""Upper bound on the horizon 1 / (1 − gamma) in `World.value_range`."""


@dataclass(frozen=True)
class WorldSpaces:
    """The action and observation spaces of a world."""

    actions: range
    """The actions of a `Discrete` space, or the indices into `World.action_set`."""
    observations: gymnasium.Space[Any] | None
    """The observation space passed to a user's agent, or None if the `world.state` function returns hashable keys."""
    state_range: range | None = None
    """The range of observations, if they are integers. Other discrete observations are indexed on first visit."""
    vector_size: int = 0
    """The length of a state vector, or 0 if states are discrete."""
    position_size: int = 0
    """The number of leading components of a state vector that are its position: 2 of 4 in PinBall."""
    has_masks: bool = False
    """Whether a state may have an action mask."""
    action_space: gymnasium.Space[Any] | None = None
    """With `raw_observations`, the space that a user's environment declares. Both are None in a built-in world."""
    raw_observations: gymnasium.Space[Any] | None = None


class World(ABC):
    """A reinforcement-learning problem. It holds no run state, so all runs share one instance, and it can be pickled.

    A subclass must set `name`, `settings`, `spaces`, `gamma` and `episode_limit`, and implement `make_environment`. The
    other members are optional capabilities, which enable exact solutions, compiled rollouts and figures.
    """

    name: str
    settings: WorldSettings
    """The `[world]` table. `layout` holds the text of any source file, so the settings do not depend on that file."""
    spaces: WorldSpaces
    gamma: float
    episode_limit: int
    """The number of steps after which an episode is truncated, or 0 for no limit."""

    limit_random_episodes = True
    """Whether `episode_limit` also applies in the random phase."""
    mdp: Mdp | None = None
    """The true dynamics, if they are finite and known."""
    no_mdp_reason = "its states are not finite"
    """Why `mdp` is None, as a clause that follows "because" in a message about the world."""
    compiled_step: Literal["numba", "jax"] | None = None
    """The compiler that can step this world without the interpreter, if any. Numba steps it from `mdp`."""
    has_masked_actions = False
    """Whether the compiled `mdp` has state-action pairs without outcomes, which are masked."""
    is_external = False
    """Whether third-party code defines it. It sets the defaults of several capabilities; only `worlds` reads it."""
    schedule: GoalSchedule | None = None
    """The rewards of the goals as a function of time."""
    task_space: TaskSpace | None = None
    """The starts and goals of `[world.tasks]` in a finite world, whose `mdp` then has no goal."""
    geometry: PlanarGeometry | None = None
    """The obstacles, starts and goals, if the first two components of a state can be drawn as a point."""
    state_sampler: StateSampler | None = None
    """Samples states and transitions, if a world with vector states can be reset to any state."""
    vector_tasks: VectorTaskSpace | None = None
    """The tasks of `[world.tasks]`, if states are vectors and `compiled_step` is "jax"."""
    task_reward: float | None = None
    """The reward at a task's goal, in a world with vector states and tasks."""
    goals: GoalSpace | None = None
    """The goal space, if the environment announces goals."""
    has_goal_input = False
    """Whether each state ends with the current goal. Only a result of `make_agent_world` has this."""
    action_set: ActionSet | None = None
    """The actions that agents choose from, if the environment's are a `Box`."""
    action_repeat = 1
    """The number of the environment's steps for which a built-in agent holds an action."""
    max_step_length = 0.0
    """With an `action_repeat` and vector states, a bound on the distance that one step moves the position."""
    step_duration = 1
    """The number of the environment's steps in one step of `make_environment`."""
    is_reproducible = True
    """Whether the seed determines all transitions."""
    instance_id = ""
    """Identifies a loaded user's environment across copies and processes, for caches. It is in no key."""
    key_material: Any = None
    """Further input to the world's key, besides `settings`, the code that they reference and `data_files`."""
    data_files: Mapping[Path, str] = {}
    """The content digest of each file that a user's environment read while it was constructed and probed."""

    shipped_defaults: Mapping[str, Any] = {}
    """The tables in a shipped world's file: budget, score, options and agent settings."""
    option_defaults: Mapping[str, Any] = {}
    """This world's defaults for `[options]`."""
    pretraining_defaults: Mapping[str, Any] = {}
    """This world's defaults for `[pretraining]`."""

    @property
    def is_tabular(self) -> bool:
        """Whether states are discrete, which selects the tabular agents."""
        return not self.spaces.vector_size

    @property
    def cell_layout(self) -> Mdp | None:
        """The MDP whose `cells` hold the walls, holes and marks, if each state is a cell that can be drawn."""
        return self.mdp if self.mdp is not None and self.mdp.is_map else None

    @property
    def grid_shape(self) -> tuple[int, int] | None:
        """The row and column counts, if a state's index is `row * column_count + column`."""
        layout = self.cell_layout
        return (layout.cells.shape[1], layout.cells.shape[2]) if layout else None

    @property
    def has_goal_locations(self) -> bool:
        """Whether the locations of the goals are known, so that `options.source` can be "goals"."""
        layout = self.cell_layout
        return self.state_sampler is not None or (layout is not None and len(layout.goal_states) > 0)

    @property
    def has_goals(self) -> bool:
        """Whether episodes succeed or fail at a goal of their own, from the environment or from `[world.tasks]`."""
        return self.goals is not None or self.settings.tasks is not None

    @property
    def supports_tasks(self) -> bool:
        """Whether `[world.tasks]` can move the start and the goal."""
        return self.mdp is not None

    @property
    def has_trusted_dynamics(self) -> bool:
        """Whether options and goal rewards are derived from `mdp` by default, instead of from experience."""
        return not self.is_external

    @property
    def has_markov_observations(self) -> bool:
        """Whether an observation is known to determine the state."""
        return not self.is_external or self.mdp is not None

    @property
    def has_fast_steps(self) -> bool:
        """Whether steps are cheap enough for the full default budgets of `compare`."""
        return not self.is_external

    @property
    def is_determined_by_settings(self) -> bool:
        """Whether `settings` alone determine the dynamics. Otherwise they can change with third-party code."""
        return not self.is_external

    @property
    def has_predefined_subgoals(self) -> bool:
        """Whether the world defines subgoals, in `shipped_defaults` or by marks on its map."""
        return "options" in self.shipped_defaults or self.option_defaults.get("source") == "marks"

    @property
    def is_continuing(self) -> bool:
        """Whether the world is known to have no terminal state."""
        return self.mdp is not None and not (self.settings.tasks or self.mdp.outcomes["terminal"].any())

    @property
    def default_score(self) -> ScoreName:
        """ "reward-per-step" if episodes never terminate or have no limit, which makes their returns uninformative."""
        return "reward-per-step" if self.is_continuing or not self.episode_limit else "return"

    @property
    def known_rewards(self) -> FloatArray:
        """The rewards that are known to occur, with duplicates."""
        return self.mdp.build_dynamics().outcomes["reward"] if self.mdp else np.zeros(0)

    @property
    def value_range(self) -> tuple[float, float]:
        """A pessimistic and an optimistic state value, to three significant digits.

        The first is the value of receiving the largest non-positive reward indefinitely. The second is the largest
        reward, or 0 if none is positive.
        """
        rewards = self.known_rewards
        costs = rewards[rewards <= 0]
        no_goal_value = costs.max() / max(1 - self.gamma, 1 / MAX_VALUE_HORIZON) if len(costs) else 0.0
        return float(f"{no_goal_value:.3g}"), float(f"{rewards.max(initial=0):.3g}")

    @property
    def report_notes(self) -> list[str]:
        """Warnings about the world for the report, one sentence each."""
        return []

    @property
    def method_description(self) -> str:
        """How the world is stepped, for the Method section of the report. It may be empty, and is not a warning."""
        return ""

    @abstractmethod
    def make_environment(
        self, random_episodes: int = 0, random_steps: int = 0, render_mode: str | None = None
    ) -> Environment:
        """Return a new Gymnasium environment. Schedules start after `random_episodes` and `random_steps`."""

    def make_agent_world(self, has_goal_input: bool) -> "World":
        """Return the world that a built-in agent is built for, with index actions and states that lack the goal.

        With `has_goal_input`, the goal is appended to each state instead. Without goals and `Box` actions it is `self`.
        """
        return self

    def disable_translation(self, goals: bool, actions: bool) -> "World":
        """Return a copy whose agent world passes on unchanged the observations if `goals`, and actions if `actions`."""
        return self

    def adapt_agent(self, agent: Agent) -> Agent:
        """Return `agent`, which was built for this result of `make_agent_world`, as an agent of the original world."""
        return agent

    def fit_actions(self, actions: Array) -> "World":
        """Return a world whose `action_set` suits a dataset's `actions`, or `self` if actions are discrete."""
        return self

    def check_actions(self) -> None:  # noqa: B027
        """Raise an `InputError` if no finite set of actions could be derived."""

    def get_environment_actions(self) -> Sequence[Any]:
        """Return the actions that `make_environment` takes, in the order of `spaces.actions`."""
        return self.spaces.actions

    def make_goal_encoder(self) -> GoalEncoder:
        return GoalEncoder(self.goals.size if self.goals else 0)

    def make_position_function(self) -> Callable[[Any], Array]:
        """Return the function that maps an observation to its position. It requires vector states or `goals`."""
        if self.goals:
            return self.make_goal_encoder().get_position
        compute_state, components = self.make_state_function(), self.settings.position or slice(None)
        return lambda observation: compute_state(observation)[components]

    def encode_observations(self, batch: Any) -> Any:
        """Return the state of each observation of `batch`, an array or a mapping of arrays, without any goal.

        The result is a float32 array of shape (observations, state size), or a list of keys.
        """
        if isinstance(batch, np.ndarray) and not (self.is_tabular or self.settings.state):
            return np.asarray(batch, np.float32).reshape(len(batch), -1)
        states = list(map(self.make_state_function(), iterate_values(batch)))
        return states if self.is_tabular else np.array(states)

    def find_dead_ends(self) -> BoolArray:
        """Return the mask of the states of `mdp` that are not terminal and have no feasible action."""
        assert self.mdp is not None
        source = self.settings.source
        return (
            source.find_dead_ends(self.mdp) if isinstance(source, FiniteMDP) else np.zeros(self.mdp.state_count, bool)
        )

    def get_jax_dynamics(self) -> JaxDynamics:
        """Return the dynamics as traceable functions. Required if `compiled_step` is "jax"."""
        raise NotImplementedError

    def compute_subgoal_radii(self, subgoals: Array, radius: float) -> FloatArray:
        """Return the distance from each row of `subgoals` at which its option terminates, by default `radius`."""
        return np.full(len(subgoals), radius)

    def make_state_function(self) -> Callable[[Any], Any]:
        """Return the function that maps an observation to a hashable key or a float32 vector."""
        return int
