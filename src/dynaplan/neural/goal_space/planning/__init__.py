"""The host-side planner, which runs in NumPy between segments of compiled steps.

- `reward_baseline`: the typical reward of a step, against which goals and costs are measured.
- `landmarks`, `landmark_graph`: subgoals that cover the visited states, and the edges between them.
- `diversions`: the hazards and jumps that end an option elsewhere than at its subgoal.
- `goals`: the locations whose reward exceeds the baseline.
- `failures`: the options that stalled in the environment.
- `arbitration`: the choice between the plan and the action values, by their observed returns.
- `routes`, `plan_construction`: shortest paths over the landmarks, and the plan that compiled code follows.
- `planner`, `planner_state`: the updates of all of these, and their state.
"""
