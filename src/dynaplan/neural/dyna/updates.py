"""The value updates of the thesis's section 3.2: Algorithms 16, 17 and 18.

The thesis's pseudocode has a max over the next choices, and its text specifies double Q-learning, so the bootstrap
values come from `NeuralDynaAlgorithm.compute_double_q_values`. The optimizer is Adam.
"""

from jax import Array

from dynaplan.neural.dyna.state import NeuralDynaHyperparameters
from dynaplan.neural.networks.network import Network, TrainState
from dynaplan.neural.networks.td_updates import UpdateBatches, minimize_td_errors


def update_action_values(
    network: Network,
    train_state: TrainState,
    batches: UpdateBatches,
    next_values: Array,
    hyperparameters: NeuralDynaHyperparameters,
) -> TrainState:
    """Algorithm 16 on real steps, and Algorithm 17 on the primitive model's: δ = r + γ·max q(s′, u′) − q(s, a).

    `next_values` holds that max over actions and options, for each transition's next state.
    """
    transitions = batches.transitions
    targets = hyperparameters.reward_scale * transitions.reward + transitions.discount * next_values
    return minimize_td_errors(network, train_state, batches, targets, hyperparameters.rates)


def update_option_values(
    network: Network,
    train_state: TrainState,
    batches: UpdateBatches,
    end_values: Array,
    hyperparameters: NeuralDynaHyperparameters,
) -> TrainState:
    """Algorithm 18, on the option models' outcomes: δ = r̂(s, o) + γ̂(s, o)·max q(ŝ′(o), u′) − q(s, o).

    An option has one expected end state ŝ′(o), and `end_values` holds the max there for each option.
    """
    outcomes = batches.transitions
    options = outcomes.choice
    targets = hyperparameters.reward_scale * outcomes.reward + outcomes.discount * end_values[options]
    return minimize_td_errors(network, train_state, batches, targets, hyperparameters.rates)
