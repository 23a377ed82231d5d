"""The `[world]` table."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal, Self

from pydantic import Field, ValidationError, field_validator, model_validator

from dynaplan.core.errors import format_suggestion
from dynaplan.settings.base import (
    OMIT_DEFAULT,
    NonNegativeInt,
    PositiveFloat,
    PositiveFraction,
    PositiveInt,
    Probability,
    Settings,
)

Point = Annotated[list[float], Field(min_length=2, max_length=2)]
Points = Annotated[list[Point], Field(min_length=1)]
MAX_ACTION_COUNT = 256
ActionCount = Annotated[int, Field(ge=2, le=MAX_ACTION_COUNT)]
ActionList = Annotated[list[float | list[float]], Field(min_length=1, max_length=MAX_ACTION_COUNT)]
GoalConvention = Literal["auto", "none", "desired-goal", "goal", "announced-goal"]
ANYWHERE = "anywhere"
CELL_KINDS = ("wall", "floor", "start", "goal", "hole", "mark", "reward")


def _wrap_single_point(points: Any) -> Any:
    is_single_point = isinstance(points, list | tuple) and points and not isinstance(points[0], list | tuple)
    return [points] if is_single_point else points


def to_point_list(locations: Sequence[Any]) -> list[list[float]]:
    """Return `locations`, the `goals` or `starts` of tasks, as a list of points. A bare `[3, 5]` is one point."""
    return [location if isinstance(location, list) else [location] for location in _wrap_single_point(locations)]


class GoalSettings(Settings):
    at: Points
    """`[row, column]` on a map, `[x, y]` on a board. A PinBall goal with several moves through them."""
    rewards: Annotated[list[float], Field(min_length=1)] | None = None
    """Its reward is `rewards[(t + offset) // every % len(rewards)]`. By default, `goal_reward`."""
    every: PositiveInt | None = None
    """How long each reward or position lasts."""
    offset: NonNegativeInt = 0
    """How far into its schedule the goal starts."""
    clock: Literal["episodes", "steps"] = "episodes"
    """What `t` counts, from the end of the random phase."""
    radius: PositiveFloat | None = None
    """PinBall only. By default, that of the board's target."""

    _normalize_at = field_validator("at", mode="before")(_wrap_single_point)

    @model_validator(mode="after")
    def _check_period(self) -> Self:
        if self.every is None and max(len(self.at), len(self.rewards or [])) > 1:
            raise ValueError("[every] is missing. Say how long each reward or position lasts.")
        return self


class WallChange(Settings):
    step: PositiveInt
    """When the walls change, in steps from the end of the random phase."""
    open: list[Point] = Field(default=[])
    """Walls that become floor."""
    close: list[Point] = Field(default=[])
    """Floor that becomes wall."""


TaskLocations = Literal["anywhere"] | Annotated[list[float | Point], Field(min_length=1, max_length=1000)]


class TaskSettings(Settings):
    goals: TaskLocations = "anywhere"
    """`anywhere`, or a list: of `[row, column]` on a map, of `[x, y]` on a board, or of a finite MDP's states. One is
    the goal at a time, and the others are ordinary states."""
    starts: TaskLocations | None = None
    """`anywhere`, or such a list. By default the world's own, or anywhere if it has none."""
    every: PositiveInt = 1
    """Episodes in each task. They share its start and its goal."""
    announced: bool = True
    """Whether each goal is announced to the agent. If not, the agent has to find it."""

    @field_validator("goals", "starts", mode="wrap")
    @classmethod
    def _validate_locations(cls, value: Any, handler: Any) -> Any:
        try:
            return handler(value)
        except ValidationError:
            raise ValueError(f'cannot be {value!r:.80}. Give "anywhere", or a list of 1 to 1,000 locations.') from None


class WorldSettings(Settings):
    source: Any = None
    """A shipped world, a map or `.cfg` board file, a Gymnasium id, or the `module:name` of a factory or FiniteMDP."""
    layout: str | None = None
    """The text of a map or a board, in place of `source`."""
    legend: dict[str, str | float] = Field(default={})
    """Maps: what symbols mean, as in `{ "1" = "wall", "0" = "floor" }`. It overrides the default symbols."""
    gamma: PositiveFraction | None = None
    """The discount. By default 0.99, and closer to 1 on a map with long paths, or in a tabular world with no terminal
    state whose best reward per step needs a longer horizon."""
    episode_limit: PositiveInt | None = None
    """Steps after which an episode is cut. Maps get one that suits their size; boards have none."""
    limit_random_episodes: bool = True
    """Whether the limit also cuts episodes of the random phase."""
    start: Points | None = None
    """One start, or a list to draw from, in place of the file's."""
    goals: list[GoalSettings] = Field(default=[], max_length=1000)
    """Goals and their rewards. They add to a map's goals, and replace a board's target."""
    tasks: TaskSettings | None = None
    """A sequence of tasks, in place of the world's own goals. See `[world.tasks]`."""
    only_listed_goals: bool = False
    """Drop the goals that the map or shipped world came with."""
    goal_pays: Literal["on-entry", "next-action"] | None = None
    """When a goal gives its reward and ends the episode. By default on entry for maps, next action for boards."""
    goal_reward: float | None = None
    """A goal's reward, which replaces that of the move. By default as a move, or 10,000 on a board."""
    move_reward: float = -1.0
    """Maps: the reward of a move, also of one into a wall."""
    hole_reward: float = -100.0
    """Maps: the reward for entering a hole or lava. A hole also ends the episode."""
    slip: Probability = 0.0
    """Maps: the probability that a move goes in one of the three other directions."""
    changes: list[WallChange] = Field(default=[], max_length=100)
    """Maps: walls that change."""
    kwargs: dict[str, Any] = Field(default={})
    """Keyword arguments of an environment, or the numbers of a generated world, such as its size or `seed`."""
    position: Annotated[list[NonNegativeInt], Field(min_length=1)] | None = None
    """Vector worlds: the components, counted from 0, that say where a state is. Subgoals and their radii are in
    these alone, in this order. By default those of an environment's goals, `[0, 1]` on a board, or else all."""
    state: Any = None
    """Gymnasium: `module:function`, which turns an observation into a hashable key or a float vector."""
    reset_options: Annotated[list[dict[str, Any]] | None, Field(min_length=1), OMIT_DEFAULT] = None
    """Gymnasium: tables for `reset(options=...)`, one for each episode in turn."""
    goal_convention: Annotated[GoalConvention, OMIT_DEFAULT] = "auto"
    """Gymnasium: where the environment announces its goal: in a `Dict` observation, or in the `info` of `reset`.
    `auto` finds out, and `none` treats it as an environment without goals."""
    actions: Annotated[ActionCount | ActionList | None, OMIT_DEFAULT] = None
    """`Box` actions: how many the agents choose from, or a list of them. By default 5, 9, 15 or 25 for one to four
    dimensions, taken from the dataset if there is one, and otherwise from the bounds."""
    action_repeat: Annotated[Annotated[int, Field(ge=1, le=1000)] | None, OMIT_DEFAULT] = None
    """Gymnasium: the steps for which agents hold each action. By default 1, or with `Box` actions and no dataset, as
    many as it takes to move the position visibly."""

    _normalize_start = field_validator("start", mode="before")(_wrap_single_point)

    @field_validator("reset_options", mode="before")
    @classmethod
    def _wrap_single_table(cls, value: Any) -> Any:
        return [value] if isinstance(value, Mapping) else value

    @field_validator("actions", mode="wrap")
    @classmethod
    def _validate_actions(cls, value: Any, handler: Any) -> Any:
        try:
            return handler(value)
        except ValidationError:
            raise ValueError(
                f"cannot be {value!r:.80}. Give a count from 2 to {MAX_ACTION_COUNT}, or a list of so many actions."
            ) from None

    @field_validator("legend", mode="before")
    @classmethod
    def _normalize_legend(cls, value: Any) -> Any:
        if not isinstance(value, Mapping):
            return value
        legend = {}
        for key, definition in value.items():
            symbol = str(key)
            if isinstance(definition, str):
                definition = definition.strip().lower()
            if isinstance(definition, bool | str) and definition not in CELL_KINDS:
                raise ValueError(
                    f"cannot make '{symbol}' a '{definition}'. {format_suggestion(str(definition), CELL_KINDS)}"
                )
            if definition == "reward" and symbol != "digits" and not symbol.lstrip("-").replace(".", "", 1).isdecimal():
                raise ValueError(f"cannot make '{symbol}' a 'reward'. Give its reward as a number.")
            legend[symbol] = definition
        return legend
