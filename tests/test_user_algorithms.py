"What the author of an algorithm relies on: clear errors, priorities and eager mode."

import gymnasium as gym
import numpy as np
import pytest
import tensorflow as tf
from helpers import make_random_batch, get_stored_field, learn, make_small_agent

import rlnb
from rlnb.training.off_policy import OffPolicyAgent, ReplayAgentConfig

SETTINGS = dict(hidden=(8,), warmup_steps=20, train_batch_size=16)


class Regressor(OffPolicyAgent):
    config_class, loss_names = ReplayAgentConfig, ("actor", "value")

    def build(self):
        self.actor, self.value = (self.add_network(name, 1, 1e-3) for name in ("actor", "value"))

    def policy(self, features, allowed, random):
        return tf.tanh(self.actor(features))

    def losses(self, batch):
        errors = [(x(batch.now(x))[:, 0] - batch.reward) ** 2 for x in (self.actor, self.value)]
        return dict(zip(self.loss_names, errors, strict=True))


@pytest.fixture
def eager_mode():
    tf.config.run_functions_eagerly(True)
    yield
    tf.config.run_functions_eagerly(False)


def test_an_optimiser_without_a_loss_is_an_error():
    agent = type("Misspelt", (Regressor,), {"loss_names": ("actor", "valeu")})("rlnb/Pendulum-v1", **SETTINGS)
    with pytest.raises(ValueError, match="'value' has an optimiser but no loss.*valeu"):
        agent.update(**make_random_batch(4))


def test_prioritised_replay_names_what_it_needs():
    with pytest.raises(ValueError, match="critic_loss.*compute_priorities"):
        learn(Regressor("rlnb/Pendulum-v1", priority_exponent=0.6, **SETTINGS), 40)


def test_prioritised_replay_uses_the_priorities_of_the_algorithm():
    class Prioritised(Regressor):
        def compute_priorities(self, losses, batch):
            return 9 + 0 * losses["value"]

    learn(agent := Prioritised("rlnb/Pendulum-v1", priority_exponent=0.5, **SETTINGS), 40)
    assert np.median(get_stored_field(agent, "priority")) == pytest.approx(3, abs=1e-3)


@pytest.mark.usefixtures("eager_mode")
def test_a_loss_and_a_compiled_environment_see_values_in_eager_mode():
    rewards, actions = [], []

    class Printing(Regressor):
        def losses(self, batch):
            rewards.append(batch.reward.numpy())
            return super().losses(batch)

    class Constant(rlnb.CompiledEnv):
        observation_space = action_space = gym.spaces.Box(-1, 1, (1,))

        def initial(self, random, count):
            return tf.zeros((count, 1))

        def observe(self, state):
            return state

        def transition(self, state, action, random):
            actions.append(action.numpy())
            return state, tf.fill(state.shape[:1], 2.0), tf.ones(state.shape[0], tf.bool)

    learn(Printing(Constant(), normalize_rewards=False, **SETTINGS), 24)
    assert len(actions) >= 24 and np.array(rewards).tolist() == [[2] * 16] * 4


@pytest.mark.parametrize("algorithm, steps", [("RDPG", 24), ("TD3", 24), ("PPO", 8), ("NPG", 8)])
@pytest.mark.slow(unless="RDPG")
def test_eager_mode_learns_what_compiled_mode_does(algorithm, steps, request):
    compiled, eager = (make_small_agent(algorithm, num_envs=1) for _ in range(2))
    initial_state = compiled.state
    learn(compiled, steps)
    request.getfixturevalue("eager_mode")
    learn(eager, steps)
    assert compiled.state.params != initial_state.params
    for name, expected in compiled.state.params.items():
        np.testing.assert_allclose(eager.state.params[name], expected, atol=1e-3, err_msg=name)


def test_any_off_policy_agent_runs_in_a_manual_loop():
    env = gym.make("CartPole-v1")
    agent, (obs, _) = make_small_agent("DQN", (env.observation_space, env.action_space)), env.reset(seed=0)
    initial_state = agent.state
    agent.start_episode()
    for _ in range(6):
        next_obs, reward, *_ = env.step(action := agent.actor_predict(obs))
        agent.deposit(obs, action, reward, obs := next_obs)
    agent.end_episode()
    assert agent.train()[1] > 0 and agent.history["return"].tolist() == [6]
    assert agent.state.params != initial_state.params
