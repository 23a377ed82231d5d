"""The data and styles from which figures and model tables are built."""

import copy
import functools
import numbers
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from matplotlib.axes import Axes
from matplotlib.colors import is_color_like

from dynaplan.analysis.aggregate.names import format_agent_name, make_world_names
from dynaplan.analysis.curves import CurveBuilder
from dynaplan.analysis.result_reader import ResultReader, TunedVariant
from dynaplan.core.arrays import Arrays
from dynaplan.core.errors import InputError
from dynaplan.experiments.storage.manifest import Candidate, Variant
from dynaplan.reports.fonts import find_font_families
from dynaplan.reports.style import DASHES, RC_PARAMS, assign_line_styles
from dynaplan.settings.run import SHARED_MODEL_SEED
from dynaplan.worlds.finite.mdp import Mdp
from dynaplan.worlds.vector_interfaces import PlanarGeometry
from dynaplan.worlds.world import World

MAX_PANEL_COUNT = 12
MAX_TICK_COUNT = 1000
PerAgentValues = Mapping[str, Any] | Sequence[Any]
"""A mapping from agent names to values, or a sequence with one value per plotted agent."""


class Panel(NamedTuple):
    """One subplot of a figure. `draw` draws it on the given axes."""

    title: str
    draw: Callable[[Axes], Any]
    scale_name: str | None = None
    """Panels of a figure with the same `scale_name` share their y limits."""


class PlottedAgent(NamedTuple):
    """An agent with at least one finished run."""

    name: str
    group: str
    candidate: Candidate
    tuned_variant: TunedVariant


class InspectedModel(NamedTuple):
    """A pretrained model with inspection results. `seed_arrays` has its stored arrays for each seed."""

    agent_names: list[str]
    board: PlanarGeometry
    settings: dict[str, Any]
    seed_arrays: list[Arrays]


class PlotContext:
    def __init__(self, reader: ResultReader, agents: Any = None) -> None:
        """`agents` has the labels or full names of the agents to plot. None selects all agents."""
        self.reader, self.manifest = reader, reader.manifest
        self.curve_builder = CurveBuilder(reader)
        self.styles = assign_line_styles(self.manifest.variants)
        self.tuned_variants = reader.find_variants(agents)
        self.labels: dict[str, str] = {}
        self.smoothing_window = 1
        self.is_grouped = agents is None
        self.world_names = make_world_names(reader)
        self.is_overlaid = False
        self.agents = [
            PlottedAgent(
                tuned_variant.variant.name, tuned_variant.variant.group, tuned_variant.candidate, tuned_variant
            )
            for tuned_variant in self.tuned_variants
            if tuned_variant.candidate and len(reader.get_finished_runs(tuned_variant.candidate))
        ]
        self.read_plot_data = functools.cache(lambda key: reader.read_arrays("agents", key, self.manifest.first_seed))

    def apply_style(self, labels: PerAgentValues | None, colors: PerAgentValues | None, smooth: int) -> None:
        """Apply user overrides. The keys of `labels` and `colors` are agent labels or full names."""
        if isinstance(smooth, bool) or not isinstance(smooth, numbers.Integral) or smooth < 1:
            raise InputError(f"smooth must be a positive integer, the number of points to average; got {smooth!r}.")
        self.smoothing_window = int(smooth)
        for key, label in self._map_to_agents(labels, "labels").items():
            for variant in (tuned_variant.variant for tuned_variant in self.reader.find_variants(key)):
                self.labels[variant.name] = str(label) + variant.name.removeprefix(key)
            self.labels[key] = str(label)
        for key, color in self._map_to_agents(colors, "colors").items():
            if not is_color_like(color):
                raise InputError(f"colors: {color!r} is not a Matplotlib color; expected a name or '#rrggbb'.")
            for tuned_variant in self.reader.find_variants(key):
                self.styles[tuned_variant.variant.name]["color"] = color

    def get_label(self, name: str) -> str:
        """Return the display label of the agent `name`."""
        return self.labels.get(name, name)

    def get_label_without_world(self, variant: Variant) -> str:
        label, settings = self.get_label(variant.name), variant.name.removeprefix(variant.label)
        if not label.endswith(settings):  # the user has labelled this one variant
            return label
        return label.removesuffix(settings) + format_agent_name(variant).removeprefix(variant.label)

    def overlay_panels(self) -> None:
        """Draw all groups and worlds in one panel, for a caller that gives one axes. Each world gets its own dashes."""
        self.is_grouped, self.is_overlaid = False, True
        world_keys = list(dict.fromkeys(tuned_variant.world_key for tuned_variant in self.tuned_variants))
        for tuned_variant in self.tuned_variants if len(world_keys) > 1 else []:
            dashes = DASHES[world_keys.index(tuned_variant.world_key) % len(DASHES)]
            self.styles[tuned_variant.variant.name]["linestyle"] = dashes

    def split_by_world(self) -> dict[str, PlotContext]:
        """Return a context for each world, by its name, with only that world's agents. One world has the name ""."""
        world_keys = dict.fromkeys(tuned_variant.world_key for tuned_variant in self.tuned_variants)
        if len(world_keys) < 2 or self.is_overlaid:
            return {"": self}
        contexts = {}
        for key in world_keys:
            context = contexts[self.world_names[key]] = copy.copy(self)
            vars(context).pop("world", None)  # the cached property
            context.tuned_variants = [item for item in self.tuned_variants if item.world_key == key]
            context.agents = [agent for agent in self.agents if agent.candidate.world == key]
            context.labels = self.labels | {
                item.variant.name: self.get_label_without_world(item.variant) for item in context.tuned_variants
            }
        return contexts

    def get_rc_params(self) -> dict[Any, Any]:
        """Return Matplotlib's rcParams, with font families that cover all user-supplied text."""
        texts = [*self.labels.values(), *self.world_names.values()]
        for variant in self.manifest.variants:
            texts += [
                variant.name,
                variant.group,
                *{str(candidate.values) for candidate in variant.candidates[:MAX_TICK_COUNT]},
            ]
        return RC_PARAMS | {"font.family": find_font_families("".join(sorted(set("".join(texts)))))}

    def _map_to_agents(self, values: PerAgentValues | None, argument_name: str) -> Mapping[str, Any]:
        if values is None or isinstance(values, Mapping):
            return values or {}
        if isinstance(values, str) or len(values) != len(self.tuned_variants):
            agent_names = "; ".join(tuned_variant.variant.name for tuned_variant in self.tuned_variants)
            raise InputError(
                f"{argument_name} must be a dictionary by agent, or a list with one entry for each of: {agent_names}; "
                f"got {values!r}."
            )
        return {
            tuned_variant.variant.name: value for tuned_variant, value in zip(self.tuned_variants, values, strict=True)
        }

    @functools.cached_property
    def world(self) -> World | None:
        first = self.tuned_variants[0]
        return self.reader.load_world(first.candidate or first.variant.candidates[0])

    def group_agents(self) -> dict[str, list[PlottedAgent]]:
        """Return the agents of each panel, by group name. Agents without a group are included in every panel."""
        group_names = list(dict.fromkeys(agent.group for agent in self.agents if agent.group and self.is_grouped))
        groups = {name: [agent for agent in self.agents if agent.group in ("", name)] for name in group_names}
        return groups or ({"": self.agents} if self.agents else {})

    def get_settings(self, agent: PlottedAgent) -> dict[str, Any]:
        return self.manifest.get_settings(agent.candidate)

    def list_grid_agents(self) -> list[tuple[PlottedAgent, Mdp, Arrays]]:
        """Return (agent, MDP, plot data of its first run) for each agent in a grid world."""
        return [
            (agent, world.cell_layout, plot_data)
            for agent, world, plot_data in self._iterate_agent_worlds()
            if world.cell_layout
        ]

    def list_board_agents(self) -> list[tuple[PlottedAgent, PlanarGeometry, Arrays]]:
        """Return (agent, board, plot data of its first run) for each agent in a PinBall world."""
        return [
            (agent, world.geometry, plot_data)
            for agent, world, plot_data in self._iterate_agent_worlds()
            if world.geometry
        ]

    def _iterate_agent_worlds(self) -> Iterator[tuple[PlottedAgent, World, Arrays]]:
        for agent in self.agents:
            if world := self.reader.load_world(agent.candidate):
                yield agent, world, self.read_plot_data(agent.candidate.key)

    def list_inspected_models(self, part: str) -> list[InspectedModel]:
        """Return each distinct pretrained `part` with inspection results on a PinBall board, for up to 10 seeds."""
        models: dict[str, InspectedModel] = {}
        for agent, board, _ in self.list_board_agents():
            if (key := agent.candidate.models.get(part)) and key not in models:
                settings = self.get_settings(agent)
                seeds = [SHARED_MODEL_SEED] if settings["pretraining"]["shared"] else self.manifest.seeds[:10]
                seed_arrays = (self.reader.read_arrays("models", key, seed) for seed in seeds)
                models[key] = InspectedModel([], board, settings, list(filter(None, seed_arrays)))
            if key:
                models[key].agent_names.append(agent.name)
        return [
            model
            for model in models.values()
            if any(name.startswith("inspection/") for arrays in model.seed_arrays for name in arrays)
        ]
