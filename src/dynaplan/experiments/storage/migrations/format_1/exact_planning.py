"""The "exact_planning/" arrays, which format 1 did not store.

They depend on the world as well as on the agent's file, so their reader calls this module instead of the chain.
"""

from typing import TYPE_CHECKING, Any

from dynaplan.core import saving
from dynaplan.core.arrays import Arrays

if TYPE_CHECKING:
    from dynaplan.worlds.world import World

_SLOTS_PREFIX = "agent/0/options/slots/"


def recompute_exact_planning(agent_arrays: Arrays, world: "World | None", option_source: Any) -> Arrays:
    """Return the "exact_planning/" arrays for the options in `agent_arrays`, or {} if they do not apply."""
    if world is None or option_source != "rooms" or f"{_SLOTS_PREFIX}stop" not in agent_arrays:
        return {}
    # The chain imports every module of this package, and most files need nothing from the tabular engine.
    from dynaplan.dynamic_programming.exact_planning import compute_exact_planning_arrays
    from dynaplan.tabular.options.slots import make_empty_slots

    return compute_exact_planning_arrays(
        world, option_source, saving.unflatten_arrays(make_empty_slots(0), agent_arrays, _SLOTS_PREFIX)
    )
