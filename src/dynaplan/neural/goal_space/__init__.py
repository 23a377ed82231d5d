"""Neural goal-space planning, after Lo et al. (2024), over hundreds of landmarks.

- `option_network`: one goal-conditioned network holds the policy and the models of the option to any subgoal.
- `action_values`: double Q-learning, which controls the agent wherever it outperforms the plan.
- `plan_following`: action selection from a plan. `host_policy` does the same in Numba, for `greedy`.
- `updates`: the compiled `act` and `learn`.
- `planning/`: landmarks, goals, statistics and graph search, which run on the host between compiled steps.
- `initialization`, `balanced_sample`, `pretraining`, `agent`: construction of an `Agent` from settings.
"""
