"""Tabular goal-space planning, after Lo et al. (2024). It follows five principles, none of which assumes a reward
scale.

1. **Try every action once, then fund retries with a fraction of the rewards** (`exploration`, `path_search`).
2. **Values rise from a lower bound.** After a change they are reset and swept again (`sweeping`, `learning`). Slips
   into hazards that are seldom seen have a prior that all states share (`hazards`).
3. **Until the values converge, follow a route over landmarks** to the best goal (`navigation`, `routes`). The landmarks
   are fitted to the learned model, are goal-independent, and are repaired locally (`option_fitting`).
4. **Recheck a goal once the expected regret of ignoring it exceeds the cost of a visit** (`goals`).
5. **All look-aheads share one budget** of `planning_steps` per real step, with no carry-over (`shared_state`).

All these modules except `option_fitting` and `hazards` are compiled, and are in `algorithm`, where `updates` defines
`act` and `learn`.
"""
