"""Landmarks: a hierarchy of subgoals that covers a world, so that a new goal needs only a few local searches.

The modules, in reading order:

- `graph`: a graph whose edges hold option models, and Dijkstra's algorithm backwards from a root.
- `outcomes`: a graph whose options have a distribution of outcomes, and its solution by expected value.
- `transitions`: the graph of the primitive actions, which is level 0.
- `refinement`: sweeps that correct the result of a search for slips that only delay arrival.
- `region_values`: sweeps that solve a region by expected value, where a path can also end in a hazard or elsewhere.
- `placement`: the selection of the nodes of one level that are the landmarks of the next.
- `fitting`: the options to the landmarks of one level.
- `hierarchy`: all levels and their options, built once per world.
- `repair`: the incremental update of a hierarchy after a local change of the world.
- `goal_search`: the search for one goal, and action selection.

Where every path arrives, a selection minimizes a *cost*, which is additive along a path and strictly positive, so the
resulting policy has no cycles. Given `ValueBaselines`, it maximizes a lower bound on the expected value instead.
Each path also has the standard option model, a reward and a discount, from which values are computed.
A *look-ahead* is one use of the model of one action or option at one state.
"""
