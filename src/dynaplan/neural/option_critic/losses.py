"""The critic's targets and the actor's loss of option-critic.

In the shapes below, B is the batch size, O the number of options and A the number of actions.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from dynaplan.neural.networks.heads import gather_values
from dynaplan.neural.networks.masks import apply_action_mask

NO_OPTION = -1
MIN_ADVANTAGE_UNIT, MAX_SCALED_ADVANTAGE = 1e-30, 1e4
"""They keep the gradients finite if all allowed actions have equal values."""


class ActorOutputs(NamedTuple):
    log_policies: Array
    """log π_ω(a | s), shape (B, O, A). It is −inf for a masked action."""
    termination_logits: Array
    """Shape (B, O). Their sigmoid is β_ω(s)."""

    def compute_option_values(self, action_values: Array) -> Array:
        """Return Q_Ω(s, ω) = Σ π_ω(a | s)·Q_U(s, ω, a), shape (B, O), for `action_values` of shape (B, O, A)."""
        return (jnp.exp(self.log_policies) * action_values).sum(axis=2)


def split_actor_outputs(outputs: Array, option_count: int, masks: Array) -> ActorOutputs:
    """Interpret the actor's `outputs`, shape (B, O * (A + 1)). A row of `masks` that allows no action allows all."""
    heads = outputs.reshape(len(outputs), option_count, -1)
    masks = masks | ~masks.any(axis=1, keepdims=True)
    return ActorOutputs(jax.nn.log_softmax(apply_action_mask(heads[..., 1:], masks[:, None])), heads[..., 0])


def compute_arrival_values(actor: ActorOutputs, action_values: Array, deliberation_cost: Array) -> Array:
    """Return U(s′, ω) = (1 − β_ω(s′))·Q_Ω(s′, ω) + β_ω(s′)·(max Q_Ω(s′, ·) − η), shape (B, O)."""
    option_values = actor.compute_option_values(action_values)
    termination_values = option_values.max(axis=1, keepdims=True) - deliberation_cost
    return option_values + jax.nn.sigmoid(actor.termination_logits) * (termination_values - option_values)


def compute_actor_loss(
    actor: ActorOutputs,
    action_values: Array,
    options: Array,
    previous_options: Array,
    deliberation_cost: Array,
    regularization: Array,
) -> Array:
    """Return a loss whose gradient is minus the two gradients of option-critic, and that of the regularizer.

    `options`, shape (B,), acted in the batch's states, and `previous_options` arrived there, or are `NO_OPTION`.
    The policy gradient is Σ ∇π_ω(a | s)·Q_U(s, ω, a). The termination gradient is −∇β_ω(s)·(Q_Ω(s, ω) − max Q_Ω + η).
    Both are divided by the mean absolute advantage of the allowed actions, which is treated as a constant.
    """
    is_allowed = jnp.isfinite(actor.log_policies)
    option_values = jax.lax.stop_gradient(actor.compute_option_values(action_values))
    action_advantages = jnp.where(is_allowed, action_values - option_values[..., None], 0)
    continuation_advantages = option_values - option_values.max(axis=1, keepdims=True) + deliberation_cost
    min_unit = jnp.abs(continuation_advantages).max() / MAX_SCALED_ADVANTAGE + MIN_ADVANTAGE_UNIT
    advantage_unit = jnp.maximum(jnp.abs(action_advantages).sum() / is_allowed.sum(), min_unit)

    expected_advantages = actor.compute_option_values(action_advantages / advantage_unit)
    policy_penalties = -jnp.where(is_allowed, actor.log_policies, 0).sum(axis=2) / is_allowed.sum(axis=2)
    policy_losses = gather_values(regularization * policy_penalties - expected_advantages, options)

    logits = actor.termination_logits
    termination_penalties = (jax.nn.softplus(logits) + jax.nn.softplus(-logits)) / 2
    termination_losses = gather_values(
        regularization * termination_penalties + jax.nn.sigmoid(logits) * continuation_advantages / advantage_unit,
        previous_options,
    )
    return jnp.mean(policy_losses + termination_losses)
