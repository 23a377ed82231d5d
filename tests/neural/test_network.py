"""The CPU kernels against plain JAX, Optax and hand-computed updates; replay buffers and random streams."""

import os
import shutil
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from helpers import make_run_config, run_to_completion

import dynaplan
from dynaplan.experiments.execution.jobs.runs import Run
from dynaplan.neural.cpu_kernels import calls
from dynaplan.neural.networks.features import NetworkDimensions
from dynaplan.neural.networks.network import TARGET, Network, UpdateRates
from dynaplan.neural.networks.random_streams import draw_bits, make_random_stream
from dynaplan.neural.networks.replay import TransitionBatch, make_replay_buffer, unpack_transitions
from dynaplan.neural.networks.serialization import flatten_tree
from dynaplan.worlds.rollouts.jax_episodes import convert_bits_to_uniform

KERNELS_ARE_EXPECTED = os.environ.get("DYNAPLAN_KERNELS") != "0" and jax.default_backend() == "cpu"
needs_kernels = pytest.mark.skipif(not KERNELS_ARE_EXPECTED, reason="DYNAPLAN_KERNELS is 0, or JAX uses an accelerator")


@needs_kernels
def test_agent_calls_kernels_with_the_installed_jax():
    agent = dynaplan.make_agent("ddqn", "CartPole-v1", layers=[4])
    assert agent.backend == "cpu (kernels)"
    program = jax.jit(agent.algorithm.compute_values).lower(agent.state, jnp.zeros((1, 4)), jnp.zeros((1, 0), bool))
    assert "custom_call @dynaplan_handle_forward_call" in program.as_text()


@needs_kernels
@pytest.mark.skipif(not shutil.which("cc"), reason="there is no C compiler")
def test_ffi_offsets_match_the_xla_header():
    from dynaplan.neural.cpu_kernels import ffi

    word_offsets = {
        "XLA_FFI_CallFrame, extension_start": ffi._FRAME_EXTENSION,
        "XLA_FFI_CallFrame, args.args": ffi._FRAME_ARGUMENTS,
        "XLA_FFI_CallFrame, rets.rets": ffi._FRAME_RESULTS,
        "XLA_FFI_Buffer, data": ffi._BUFFER_DATA,
        "XLA_FFI_Buffer, dims": ffi._BUFFER_SHAPE,
        "XLA_FFI_Metadata_Extension, extension_base.type": ffi._EXTENSION_TYPE,
        "XLA_FFI_Metadata_Extension, metadata": ffi._EXTENSION_METADATA,
        "XLA_FFI_Metadata, api_version.struct_size": ffi._METADATA_VERSION_SIZE,
        "XLA_FFI_Metadata, api_version.major_version": ffi._METADATA_VERSION,
    }
    conditions = [f"offsetof({field}) == {8 * offset}" for field, offset in word_offsets.items()] + [
        "offsetof(XLA_FFI_Api_Version, minor_version) == offsetof(XLA_FFI_Api_Version, major_version) + 4",
        f"sizeof(XLA_FFI_Api_Version) == {ffi._VERSION_BYTES}",
        f"XLA_FFI_Extension_Metadata == {ffi._IS_METADATA}",
    ]
    source = '#include "xla/ffi/api/c_api.h"\n' + "".join(
        f'_Static_assert({condition}, "");\n' for condition in conditions
    )
    command = ["cc", "-fsyntax-only", "-I", jax.ffi.include_dir(), "-x", "c", "-"]
    subprocess.run(command, input=source, text=True, check=True)


def test_jax_update_matches_optax():
    network, inputs = Network((3, 7, 2), uses_kernels=False), np.random.default_rng(0).normal(size=(5, 3)).astype("f4")
    train_state, optimizer = network.initialize_state(jax.random.key(0)), optax.adam(0.01)
    online = target = train_state.parameters.online
    optimizer_state = optimizer.init(online)

    def compute_loss(outputs):
        return jnp.mean((outputs - inputs[:, :1]) ** 2)

    def apply_reference(layers):
        hidden = jax.nn.relu(inputs @ layers[0].weights + layers[0].biases)
        return compute_loss(hidden @ layers[1].weights + layers[1].biases)

    for _ in range(3):
        train_state = network.apply_gradient_step(train_state, inputs, compute_loss, UpdateRates(0.01, 0.1))
        updates, optimizer_state = optimizer.update(jax.grad(apply_reference)(online), optimizer_state)
        online = optax.apply_updates(online, updates)
        target = optax.incremental_update(online, target, 0.1)
    for actual, expected in zip(
        jax.tree.leaves(train_state.parameters[:2]), jax.tree.leaves((online, target)), strict=True
    ):
        np.testing.assert_allclose(actual, expected, atol=1e-5)


def test_masked_update_leaves_train_state_unchanged():
    network, inputs = Network((2, 3, 1), uses_kernels=False), jnp.ones((4, 2))
    train_state = network.apply_gradient_step(
        network.initialize_state(jax.random.key(0)), inputs, jnp.sum, UpdateRates(0.1, 0.5)
    )
    masked_state = network.apply_gradient_step(
        train_state, inputs, jnp.sum, UpdateRates(0.1, 0.5), is_enabled=jnp.array(False)
    )
    np.testing.assert_equal(flatten_tree(masked_state), flatten_tree(train_state))


@needs_kernels
@pytest.mark.parametrize(("writer", "reader"), ["01", "10"])
def test_checkpoint_of_one_backend_resumes_on_the_other(writer, reader, monkeypatch):
    config = make_run_config("pinball", {"kind": "ddqn", "layers": [7, 18], "warmup": 20, "updates": 1}, steps=2100)
    monkeypatch.setenv("DYNAPLAN_KERNELS", writer)
    saved_run = Run(config, 0, {})
    saved_run.advance()
    monkeypatch.setenv("DYNAPLAN_KERNELS", reader)
    resumed_run = Run(config, 0, {})
    resumed_run.restore(saved_run.save())
    assert {saved_run.agent.backend, resumed_run.agent.backend} == {"cpu (kernels)", "cpu (plain JAX)"}
    np.testing.assert_equal(resumed_run.save(), saved_run.save())
    np.testing.assert_allclose(
        resumed_run.agent.values([0.2, 0.9, 0, 0]), saved_run.agent.values([0.2, 0.9, 0, 0]), 1e-4
    )
    assert run_to_completion(resumed_run).make_row()["steps"] == 2100


@needs_kernels
@pytest.mark.parametrize(("layer_sizes", "batch_size"), [((4, 128, 64, 5), 16), ((3, 7, 33, 2), 21), ((19, 1), 4)])
def test_kernel_update_matches_jax_update(layer_sizes, batch_size):
    inputs = np.random.default_rng(0).normal(size=(batch_size, layer_sizes[0])).astype("f4")
    active_rows = np.arange(batch_size) % 3 > 0

    def train_network(network):
        def apply_update(_, train_state):
            return network.apply_gradient_step(
                train_state, inputs, lambda outputs: jnp.mean((outputs - inputs[:, :1]) ** 2), UpdateRates(0.01, 0.1)
            )

        train_state = jax.lax.fori_loop(0, 4, apply_update, network.initialize_state(jax.random.key(0)))
        return train_state, network(train_state.parameters, inputs, TARGET, active_rows)

    kernel_result, jax_result = (
        jax.jit(train_network, static_argnums=0)(Network(layer_sizes, uses_kernels)) for uses_kernels in (True, False)
    )
    for actual, expected in zip(flatten_tree(kernel_result).values(), flatten_tree(jax_result).values(), strict=True):
        np.testing.assert_allclose(actual, expected, atol=2e-5)
    assert not np.any(kernel_result[1][~active_rows])


def test_first_update_applies_step_size_and_polyak_rate(uses_kernels):
    network, inputs = Network((1, 1), uses_kernels), jnp.array([[2.0]])
    initial_state = network.initialize_state(jax.random.key(0))
    updated_state = network.apply_gradient_step(
        initial_state, inputs, lambda outputs: outputs.sum(), UpdateRates(0.1, 0.25)
    )
    initial_output = network(initial_state.parameters, inputs)
    # Adam's first step lowers the weight and the bias by the step size, for any gradient magnitude.
    assert network(updated_state.parameters, inputs) - initial_output == pytest.approx(-0.1 * 2 - 0.1, abs=1e-5)
    assert network(updated_state.parameters, inputs, TARGET) - initial_output == pytest.approx(0.25 * -0.3, abs=1e-5)


@needs_kernels
@pytest.mark.parametrize("inputs", [np.zeros((2, 1), np.float64), np.zeros((2, 1), np.int32), np.zeros((2, 3), "f4")])
def test_kernel_rejects_inputs_of_wrong_dtype_or_shape(inputs):
    network = Network((1, 1), uses_kernels=True)
    parameters = network.initialize_state(jax.random.key(0)).parameters
    with jax.enable_x64(True), pytest.raises(TypeError, match="a kernel needs float32"):
        network(parameters, jnp.array(inputs))


@needs_kernels
@pytest.mark.parametrize(("version", "is_usable"), [(None, False), ((0, 2), False), ((1, 0), False), ((0, 99), True)])
def test_incompatible_ffi_version_disables_kernels_with_a_warning(version, is_usable, tmp_path, monkeypatch, caplog):
    if version:
        (tmp_path / "xla/ffi/api").mkdir(parents=True)
        header = "#define XLA_FFI_API_MAJOR {}\n#define XLA_FFI_API_MINOR {}\n".format(*version)
        (tmp_path / "xla/ffi/api/c_api.h").write_text(header)
    assert calls.can_use_kernels()
    monkeypatch.setattr(jax.ffi, "include_dir", lambda: str(tmp_path))
    assert calls.can_use_kernels() == is_usable
    assert ("plain JAX" in caplog.text) != is_usable


@pytest.mark.parametrize("setting", "01")
def test_kernels_are_imported_only_if_enabled(setting):
    program = (
        "import sys, dynaplan; dynaplan.make_agent('ddqn', 'CartPole-v1', layers=[4]).act([0, 0, 0, 0]);"
        "print(int(any(name.endswith('kernels.dense') for name in sys.modules)))"
    )
    variables = os.environ | {"DYNAPLAN_KERNELS": setting, "JAX_PLATFORMS": "cpu"}
    assert subprocess.check_output([sys.executable, "-c", program], env=variables, text=True).strip() == setting


def test_full_replay_buffer_overwrites_oldest_rows():
    replay, rewards = make_replay_buffer(4, NetworkDimensions(1, 1, 1, 0, False)), jnp.arange(3.0)
    batch = TransitionBatch(rewards[:, None], rewards, rewards, rewards, rewards[:, None], *jnp.zeros((2, 3, 0)))
    replay = replay.add(batch).add(batch._replace(reward=rewards + 10), jnp.array([True, False, True]))
    assert unpack_transitions(replay.get_recent_rows(jnp.arange(4)), 1).reward.tolist() == [12, 10, 2, 1]
    _, random_bits = draw_bits(make_random_stream(0, ""), 100)
    assert set(unpack_transitions(replay.sample(random_bits), 1).reward.tolist()) == {12, 10, 2, 1}


def test_random_stream_is_uniform_and_uncorrelated():
    random_stream = make_random_stream(0, "")
    draws = np.array(
        jax.vmap(lambda counter: convert_bits_to_uniform(draw_bits(random_stream._replace(counter=counter), 8)[1]))(
            jnp.arange(20_000, dtype="uint32")
        )
    )
    assert np.histogram(draws, 16, (0, 1))[0] / 10_000 == pytest.approx(np.ones(16), abs=0.04)
    assert np.abs(np.corrcoef(np.hstack([draws[1:], draws[:-1]]).T) - np.eye(16)).max() < 0.03
