"""Output heads of value networks, and the double Q-learning and loss functions that the agents share.

In the shapes below, B is the batch size, H the number of heads and A the number of actions.
"""

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from dynaplan.core.arrays import Array as HostArray
from dynaplan.neural.networks.masks import apply_action_mask

POLICY_HEAD = 0
"""The index of the head whose argmax is the greedy action."""


def compute_dueling_heads(outputs: Array, action_count: int) -> Array:
    """Return dueling heads (Wang et al., 2016), shape (B, H, A), from `outputs` of shape (B, H * (A + 1)).

    Each head is a state value plus zero-mean advantages, because the gaps between actions are small.
    """
    heads = outputs.reshape(len(outputs), -1, action_count + 1)
    return heads[..., :1] + heads[..., 1:] - heads[..., 1:].mean(axis=-1, keepdims=True)


def select_greedy_actions(values: Array, masks: Array | HostArray | None = None) -> Array:
    """Return the argmax of each row of `values`, shape (B, A), among the actions that `masks` allows."""
    return apply_action_mask(values, masks).argmax(axis=1)


def gather_values(values: Array, choices: Array) -> Array:
    """Return `values[i, choices[i]]` for each row i. It is a masked sum, whose gradient needs no scatter."""
    return jnp.where(jnp.arange(values.shape[1]) == choices[:, None], values, 0).sum(axis=1)


def gather_heads(heads: Array, actions: Array) -> Array:
    """Return `heads[i, :, actions[i]]` for each row i, shape (B, H). `heads` has shape (B, H, A)."""
    return (heads * jax.nn.one_hot(actions, heads.shape[-1])[:, None]).sum(axis=-1)


def select_double_q_outputs(online_heads: Array, target_heads: Array, masks: Array) -> Array:
    """Return `target_heads` at the greedy actions of `online_heads`: double Q-learning (van Hasselt et al., 2016).

    Both have shape (B, H, A), and the result has shape (B, H). The online `POLICY_HEAD` selects among the actions
    that `masks` allows.
    """
    return gather_heads(target_heads, select_greedy_actions(online_heads[:, POLICY_HEAD], masks))


def compute_head_losses(
    logits: Array, actions: Array, masks: Array, targets: Array, action_gap: Array | float
) -> Array:
    """Return the cross-entropy of each sigmoid head at `actions` against `targets`, shape (B, H).

    `logits` has shape (B, H, A), and `targets` has shape (B, H) with values in [0, 1]. The target of `POLICY_HEAD` is
    multiplied by the advantage-learning factor for `masks` and `action_gap`.
    """
    factors = compute_advantage_learning_factor(
        jax.lax.stop_gradient(logits[:, POLICY_HEAD]), actions, masks, action_gap
    )
    targets = targets * jnp.where(np.arange(targets.shape[1]) == POLICY_HEAD, factors[:, None], 1)
    losses: Array = optax.sigmoid_binary_cross_entropy(gather_heads(logits, actions), targets)
    return losses


def compute_advantage_learning_factor(
    policy_logits: Array, actions: Array, masks: Array, action_gap: Array | float
) -> Array:
    """Return (Q(s, a) / max Q(s, ·)) ^ `action_gap`: advantage learning (Bellemare et al., 2016) as a factor.

    Q is the sigmoid of `policy_logits`, shape (B, A). The factor is 1 for the greedy action and less for the others,
    so the policy oscillates less between paths of equal length.
    """
    log_values = jax.nn.log_sigmoid(policy_logits)
    action_log_values = gather_heads(log_values[:, None], actions)[:, 0]
    max_log_values = apply_action_mask(log_values, masks).max(axis=1)
    return jnp.exp(action_gap * jnp.minimum(action_log_values - max_log_values, 0))


def scale_to_unit_interval(values: Array, bounds: Array) -> Array:
    """Map `values` linearly from `bounds`, a pair (low, high), to [0, 1], and clip the result."""
    low, high = bounds
    return jnp.clip((values - low) / jnp.where(high > low, high - low, 1), 0, 1)


def scale_from_unit_interval(fractions: Array, bounds: Array) -> Array:
    """Map `fractions` linearly from [0, 1] to `bounds`, a pair (low, high)."""
    return bounds[0] + (bounds[1] - bounds[0]) * fractions
