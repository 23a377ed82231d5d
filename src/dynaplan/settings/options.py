"""The `[options]` table."""

import math
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from dynaplan.core.errors import format_suggestion
from dynaplan.settings.base import (
    PositiveFloat,
    Settings,
    normalize_key,
)

PREDEFINED_SOURCES = ("none", "goals", "subgoals", "marks", "rooms")
DISCOVERY_METHODS = ("eigen", "betweenness", "covering", "covering-eigen", "louvain", "landmarks", "random")
_DEFAULTS_BY_SOURCE: dict[str, dict[str, Any]] = {
    "landmarks": {"policy": "reward-respecting"},
    "covering_eigen": {"count": 32},
}
"""The defaults that differ for a source, by its normalized name."""


class OptionSettings(Settings):
    source: Any = "goals"
    """`goals`, `subgoals`, the map's `marks`, `rooms`, `none`, a discovery method (`eigen`, `betweenness`,
    `covering`, `covering-eigen`, `louvain`, `landmarks`, `random`), or `module:name`: a list of subgoals or options,
    or a function that returns one."""
    subgoals: list[Any] = Field(default=[], max_length=1000)
    """Cells, board positions, observations, or `module:predicate`."""
    count: Annotated[int, Field(ge=1, le=1000)] = 8
    """How many subgoals a discovery method finds. `landmarks` finds as many as the world needs. `covering-eigen`
    keeps its latest `count` options, by default 32."""
    kwargs: dict[str, Any] = Field(default={})
    """Keyword arguments of your own discovery function."""
    nearest: Annotated[int, Field(ge=1, le=1000)] = 8
    """Tabular: a state can start the options of this many of its nearest subgoals."""
    policy: Literal["shortest", "reward-respecting"] = "shortest"
    """Tabular: whether an option takes the shortest path or accounts for rewards, as those of `landmarks` do."""
    dynamics: Literal["given", "learned"] | None = None
    """Tabular: whether policies come from the true dynamics or from experience. By default given for
    maps and arrays, and learned for Gymnasium and for discovered subgoals."""
    online: bool | Literal["discovered"] = False
    """Keep learning policies and models while acting. Learned tabular options always do so if there is
    no random phase, and then start from nothing; so do neural ones with `pretraining.steps = 0`.
    `discovered` means so for discovered subgoals alone, which suits a sweep over sources."""
    radius: PositiveFloat | None = None
    """Neural: an option ends this near to its subgoal. One to a board's goal ends at the goal's own radius. By
    default it follows the visited states, but is the thesis's 0.04 for the thesis's options on a board."""
    reach: PositiveFloat | None = None
    """Neural: an option can start this near to its subgoal. By default it takes in half of the visited states, or
    is 0.32 on a board. `goal-space` sets its own."""
    learning_reach: PositiveFloat | None = None
    """Neural: an option is learned, and fails beyond, this distance. By default 1.5 times `reach`."""

    @property
    def is_discovered(self) -> bool:
        return self.source in DISCOVERY_METHODS

    @property
    def is_user_defined(self) -> bool:
        return self.source not in PREDEFINED_SOURCES + DISCOVERY_METHODS

    @model_validator(mode="before")
    @classmethod
    def _apply_source_defaults(cls, data: Any) -> Any:
        normalized = {normalize_key(key): value for key, value in data.items()} if isinstance(data, Mapping) else {}
        source = normalized.get("source")
        defaults = _DEFAULTS_BY_SOURCE.get(normalize_key(source), {}) if isinstance(source, str) else {}
        return (
            {**data, **{name: value for name, value in defaults.items() if name not in normalized}}
            if defaults
            else data
        )

    @field_validator("source")
    @classmethod
    def _normalize_source(cls, source: Any) -> Any:
        if isinstance(source, str) and ":" not in source:
            source = source.strip().lower()
            if source not in (valid_sources := PREDEFINED_SOURCES + DISCOVERY_METHODS):
                raise ValueError(f"cannot be '{source}'. {format_suggestion(source, valid_sources)}")
        elif not (isinstance(source, str | list | tuple) or callable(source)):
            raise ValueError(f"cannot be {source!r}. Give a name, a function or a list.")
        return source

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        if self.source == "subgoals" and not self.subgoals:
            raise ValueError("[subgoals] is missing. List them, or choose another source.")
        lower_bound, upper_bound = self.radius or 0, self.learning_reach or math.inf
        if lower_bound >= upper_bound or (self.reach is not None and not lower_bound < self.reach <= upper_bound):
            raise ValueError(
                "[reach] must be above radius and at most learning_reach; "
                f"got radius {self.radius}, reach {self.reach} and learning_reach {self.learning_reach}."
            )
        return self
