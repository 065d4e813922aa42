"Each network and optimiser setting has the effect that it names."

import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces
from helpers import make_random_batch, learn, make_small_agent

import rlnb

BOX = spaces.Box(-2, 2, (1,))
PENDULUM = spaces.Box(-1, 1, (3,)), BOX


@pytest.mark.parametrize("algorithm", ["TD3", "PPO"])
def test_each_role_has_its_own_widths(algorithm):
    agent = getattr(rlnb, algorithm)(PENDULUM, hidden=[5], critic_hidden=[7, 6])
    widths = {name: [layer.units for layer in x.dense[:-1]] for name, x in agent.networks.items()}
    assert widths == {name: [5] if "actor" in name else [7, 6] for name in widths}
    assert len(getattr(rlnb, algorithm)(PENDULUM, actor_hidden=[]).actor_net.dense) == 1


@pytest.mark.parametrize("layer_norm", [False, True, "actor", "critic"])
def test_layer_norm_bounds_the_outputs_of_its_role(layer_norm):
    agent = rlnb.DDPG(PENDULUM, layer_norm=layer_norm, replay_buffer_size=256)
    for role, width in ("actor", 3), ("critic", 4):
        near, far = (agent.networks[role](tf.fill((1, width), x)) for x in (1e2, 1e4))
        np.testing.assert_allclose(far / near, 1 if layer_norm in (True, role) else 100, rtol=0.02)


def test_weight_decay_can_be_switched_on():
    plain, decayed = (make_small_agent("DDPG", PENDULUM, learning_rate=0.01) for _ in range(2))
    before = plain.state.params
    decayed.config = decayed.config.with_weight_decay(2)
    for agent in plain, decayed:
        agent.update(**make_random_batch(6))
    for name, factor in ("critic/dense_0/kernel", 0.02), ("critic/dense_0/bias", 0):
        difference = plain.state.params[name] - decayed.state.params[name]
        np.testing.assert_allclose(difference, factor * before[name], atol=1e-6)


def test_the_temperature_moves_towards_the_target_entropy():
    for target_entropy, direction in (-3, -1), (3, 1):
        agent = make_small_agent("SAC", PENDULUM, target_entropy=target_entropy)
        first, second = (agent.update(**make_random_batch(6))["alpha"] for _ in range(2))
        assert np.sign(second - first) == direction


@pytest.mark.parametrize(
    "num_steps", [8, pytest.param(256, marks=pytest.mark.slow)]
)  # The second uses two threads.
def test_target_kl_stops_the_actor_until_the_next_rollout(num_steps):
    agent = make_small_agent("PPO", target_kl=1e-9, learning_rate=0.01, num_steps=num_steps)
    learn(agent, 3 * 8 * num_steps)
    counts = agent.state.optimizer_state
    assert (counts["actor/iterations"], counts["critic/iterations"]) == (3, 3 * 2 * 2)
    agent.config = agent.config.with_target_kl(100)
    learn(agent, 1)
    assert agent.state.optimizer_state["actor/iterations"] == 3 + 2 * 2
