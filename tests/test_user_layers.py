"Users' Keras layers behave as they do in Keras."

import keras
import numpy as np
import pytest
from gymnasium import spaces
from helpers import make_random_batch, learn, make_small_agent
from keras import layers

import rlnb
from rlnb.nn.images import Convolution

SPACES = spaces.Box(-np.inf, np.inf, (3,)), spaces.Box(-2, 2, (1,))


@pytest.mark.parametrize("algorithm", ["PPO", "SAC"])
@pytest.mark.slow(unless="SAC")
def test_an_adapted_normalization_gives_the_users_own_output(algorithm, tmp_path):
    samples, normalization = make_random_batch(8), layers.Normalization()
    obs = samples["obs"] = 1000 + 20 * samples["obs"]
    normalization.adapt(obs)
    agent = make_small_agent(algorithm, SPACES, encoder=normalization)
    agent.update(**samples, advantage=samples["reward"], returns=samples["reward"], log_prob=np.zeros(8))
    agent.save(tmp_path)
    for each in agent, rlnb.load(tmp_path):
        for network in each.networks.values():
            np.testing.assert_allclose(
                network.encode(each.learner.statistics.normalizer((obs,))), normalization(obs), atol=1e-5
            )


@pytest.mark.parametrize("algorithm", ["DDPG", "NPG", "SRPO"])
@pytest.mark.slow(unless="DDPG")
def test_constraints_and_regularizers_are_applied(algorithm):
    def train(**options):
        actor = keras.Sequential([layers.Dense(8, **options), layers.Dense(1)])
        agent, samples = make_small_agent(algorithm, SPACES, actor=actor), make_random_batch(8)
        for _ in range(10):
            agent.update(**samples, advantage=samples["reward"], returns=samples["reward"])
        return agent.state.params["actor/own/0"]

    plain = train()
    assert train(kernel_constraint="non_neg").min() == 0 > plain.min()
    assert np.abs(train(kernel_regularizer=keras.regularizers.L2(1e3))).sum() < np.abs(plain).sum() - 0.03


@pytest.mark.slow
def test_batch_statistics_move_in_updates_and_targets_follow():
    normalization = layers.BatchNormalization(momentum=0)
    agent = make_small_agent("RDPG", SPACES, encoder=normalization, normalize_observations=False, tau=0.25)
    obs = np.full((3, 3, 3), 5.0)  # It is padded to four steps.
    agent.update(**make_random_batch(3, 3) | dict(obs=obs, next_obs=obs))
    state = agent.state
    for name, mean in ("actor", 5), ("critic", 5), ("target_critic", 1.25):
        np.testing.assert_allclose(state.params[f"{name}/encoder/2"], mean, rtol=1e-6)
    agent.act(np.zeros(3))
    assert agent.state == state
    agent.deposit(np.zeros(3), [0], 1, np.zeros(3)), agent.end_episode(), agent.notrain()
    assert agent.state.params == state.params


@pytest.mark.slow
def test_dropout_is_on_in_updates_and_off_in_acting_and_resumes_exactly(tmp_path):
    def make_agent(rate):
        return make_small_agent("DDPG", encoder=keras.Sequential([layers.Dense(8), layers.Dropout(rate)]))

    agent, unbroken, plain = map(make_agent, (0.5, 0.5, 0))
    learn(agent, 30), learn(unbroken, 40), learn(plain, 40)
    agent.save(tmp_path)
    learn(agent := rlnb.load(tmp_path), 10)
    assert agent.state == unbroken.state and agent.state.params != plain.state.params
    assert len({agent.act(np.ones(3)).item() for _ in range(5)}) == 1


def test_frozen_weights_reach_every_copy_and_survive_a_config_file(tmp_path):
    critic = keras.Sequential(
        [keras.Input((4,)), frozen := layers.Dense(5, trainable=False), layers.Dense(1)]
    )
    rlnb.TD3Config(critic=critic).save(tmp_path / "config.json")
    agent = rlnb.TD3(SPACES, rlnb.TD3Config.load(tmp_path / "config.json"))
    params = agent.state.params
    for name in "critic_1", "critic_2", "target_critic_1", "target_critic_2":
        np.testing.assert_array_equal(params[f"{name}/own/0"], frozen.kernel.numpy())
    assert (params["critic_1/own/2"] != params["critic_2/own/2"]).all()


@pytest.mark.parametrize("cls", [Convolution, layers.Conv2D])
@pytest.mark.parametrize("options", [dict(padding="same"), dict(strides=2), dict(dilation_rate=2)], ids=str)
def test_a_convolution_takes_the_fast_path_and_equals_keras(cls, options):
    pixels = np.random.default_rng(0).uniform(size=(2, 8, 8, 3)).astype(np.float32)
    layer, reference = cls(4, 3, **options), layers.Conv2D(4, 3, **options)
    layer.build(pixels.shape), reference.build(pixels.shape)
    reference.set_weights(layer.get_weights())
    network = make_small_agent(
        "PG", (spaces.Box(0, 255, (8, 8, 3), np.uint8), spaces.Discrete(2)), encoder=layer
    ).actor_net
    assert type(network.encoder).__name__ == "Convolution"  # Its notebook may have registered its own copy.
    np.testing.assert_allclose(network.encoder(pixels), reference(pixels), atol=1e-5)
