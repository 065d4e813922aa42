"What every kind of memory promises."

import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces
from helpers import learn, make_small_agent

import rlnb
from rlnb.core.config import MEMORY_NAMES
from rlnb.nn.networks import MEMORIES

BOX = spaces.Box(-9, 9, (3,))
memories = pytest.mark.parametrize("memory", MEMORY_NAMES)


def make_network(memory, rng):
    "A network with observation differences, and weights that are far from their initial values."
    agent = rlnb.DDPG((BOX, BOX), memory=memory, memory_size=4, sequence_length=4, replay_buffer_size=256)
    obs, next_obs = rng.normal(size=(2, 20, 3)).astype(np.float32)
    agent.learner.statistics.normalizer.update((obs,), tf.ones(20, tf.bool))
    agent.learner.statistics.differences.update((obs,), (next_obs,), tf.ones(20, tf.bool))
    network = agent.actor_net
    network.set_weights([x + rng.normal(0, 0.1, x.shape) for x in network.get_weights()])
    return network


def test_the_config_names_every_memory():
    assert tuple(MEMORIES) == MEMORY_NAMES


@memories
@pytest.mark.parametrize("length, burn_in", [(1, 0), (4, 0), (11, 0), (11, 3), (9, 6)])
def test_unrolling_equals_stepping(memory, length, burn_in):
    network = make_network(memory, rng := np.random.default_rng(length))
    obs, last_action, next_obs, action = tf.constant(rng.normal(size=(4, length, 5, 3)), tf.float32)
    first = tf.constant(rng.uniform(size=(length, 5)) < 0.2)
    carry = tuple(map(tf.constant, network.get_initial_state(5)))
    for _ in range(2):  # The sequence starts part-way through an episode.
        carry = network.observe(next_obs[0], action[0], carry)[1]
    unrolled = network.unroll(obs, last_action, carry, first, burn_in)

    expected = []
    for t in range(length):
        carry = tuple(tf.where(first[t, :, None], 0.0, x) for x in carry)
        features, carry = network.observe(obs[t], last_action[t], carry)
        expected.append((features, network.observe(next_obs[t], action[t], carry)[0], *carry))
    ahead = unrolled.look_ahead(next_obs[burn_in:], action[burn_in:])
    actual = unrolled.outputs, ahead, *unrolled.get_carries(slice(None))
    for tensor, steps in zip(actual, zip(*expected[burn_in:], strict=True), strict=True):
        np.testing.assert_allclose(tensor, steps, atol=2e-5)


@memories
def test_no_gradient_crosses_a_reset_or_reaches_the_burn_in(memory):
    network = make_network(memory, rng := np.random.default_rng(0))
    obs, last_action = tf.constant(rng.normal(size=(2, 4, 3, 3)), tf.float32)
    first, carry = np.zeros((4, 3), bool), tuple(map(tf.constant, network.get_initial_state(3)))
    first[2, 1] = first[3, 2] = True

    @tf.function(autograph=False)
    def compute_gradient(last_action):
        outputs = network.unroll(obs, last_action, carry, tf.constant(first), burn_in=1).outputs
        return tf.gradients(tf.sin(outputs[-1] + 1), last_action)[0]

    is_reached = compute_gradient(last_action).numpy().any(-1).T
    assert is_reached.tolist() == [[0, 1, 1, 1], [0, 0, 1, 1], [0, 0, 0, 1]]


@pytest.mark.parametrize("memory", ["lru", "attention"])
@pytest.mark.slow
def test_a_gymnasium_run_is_saved_and_exported(memory, tmp_path):
    agent = make_small_agent("A2C", "Pendulum-v1", memory=memory, num_envs=2, learning_rate=0.01)
    learn(agent, 64)
    assert not agent.trainer.collector.pipeline.runner.live  # It acts through LiteRT.
    agent.save(tmp_path)
    policy, observations = rlnb.load(tmp_path).deploy(), np.random.default_rng(0).uniform(-1, 1, (9, 3))
    policy.export(tmp_path / "policy.tflite")
    actions = [agent.act(obs) for obs in observations]
    np.testing.assert_allclose([policy.act(obs) for obs in observations], actions, atol=1e-5)
    policy.reset()
    assert abs(policy.act(observations[-1]) - actions[-1]) > 1e-4


def test_attention_refuses_a_window_that_cannot_fit():
    agent = rlnb.A2C(
        "rlnb/Pendulum-v1", memory="attention", memory_size=1, num_steps=2**16, sequence_length=None
    )
    with pytest.raises(ValueError, match="Attention would need .* Lower sequence_length"):
        learn(agent, 1)
