"Looking inside an agent, `info`, and the names of other libraries."

import gymnasium as gym
import matplotlib.pyplot as plt
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces
from helpers import Counter, learn, make_random_batch, make_small_agent

import rlnb
from rlnb.lab.runs import Task, train
from rlnb.training.pictures import compare_returns, trace_memory

FAST = dict(hidden=(16,), layer_norm=False, learning_rate=0.01, anneal_updates=1000)


def make_payouts(action, reward, **options):
    "One-step episodes, with an observation in odd units."
    obs = {"pressure": np.random.default_rng(0).normal(3e6, 1e4, (len(reward), 1))}
    return rlnb.Dataset.from_arrays(
        obs=obs, action=action, reward=reward, next_obs=obs, terminated=np.ones(len(reward)), **options
    )


@pytest.mark.slow(unless="TD3BC")
@pytest.mark.parametrize("algorithm", ["TD3BC", "RDPG", "SAC", "TQC", "IQL", "FQL", "IDQL"])
def test_q_is_in_the_users_units(algorithm):
    action = np.random.default_rng(0).uniform(0, 10, (2000, 1))
    learn(agent := getattr(rlnb, algorithm)(make_payouts(action, 100 * action[:, 0]), **FAST), 1000)
    np.testing.assert_allclose(agent.predict_q({"pressure": [[3e6]] * 2}, [5, 2]), [500, 200], atol=20)


@pytest.mark.slow(unless="DQN")
@pytest.mark.parametrize("algorithm", ["DQN", "SACDiscrete"])
def test_discrete_values_probabilities_and_losses(algorithm):
    action, obs = 3 + np.arange(1000) % 2, {"pressure": [3e6]}
    data = make_payouts(action, 100.0 * action, action_space=spaces.Discrete(2, start=3))
    learn(agent := getattr(rlnb, algorithm)(data, cql_weight=0, **FAST), 1000)
    np.testing.assert_allclose(
        [*agent.predict_q(obs), agent.predict_q(obs, 3), agent.predict_value(obs)],
        [300, 400, 300, 400],
        atol=5,
    )
    np.testing.assert_allclose(agent.predict_value(obs, action_mask=[1, 0]), 300, atol=5)
    sampled = agent.act({"pressure": np.full((4000, 1), 3e6)}, deterministic=False)
    np.testing.assert_allclose(agent.predict_probabilities(obs)[1], np.mean(sampled == 4), atol=0.03)

    batch, before = agent.replay.sample(5, seed=0), agent.state
    assert (
        abs(batch["obs"]["pressure"] - 3e6).max() < 1e5 and (batch["reward"] == 100 * batch["action"]).all()
    )
    losses = agent.compute_losses(batch | {"reward": batch["reward"] + 100})
    np.testing.assert_allclose(losses["q"], batch["reward"], atol=10)
    np.testing.assert_allclose(losses["critic_loss"], 100**2 / (2 if algorithm == "DQN" else 1), rtol=0.2)
    assert agent.state == before and np.isfinite(agent.update(**batch)["q"])


def test_an_on_policy_value_and_losses():
    agent = make_small_agent("A2C", (spaces.Box(0, 1e7), spaces.Discrete(2)), learning_rate=0.03)
    obs = np.array([[2e6], [4e6]] * 8)
    batch = dict(obs=obs, action=np.zeros(16), advantage=np.ones(16), returns=obs[:, 0] / 1e4)
    for _ in range(200):
        agent.update(**batch)
    np.testing.assert_allclose(agent.predict_value(obs[:2]), [200, 400], atol=10)
    before, losses = agent.state, agent.compute_losses(batch | {"returns": batch["returns"] + 1000})
    np.testing.assert_allclose(losses["critic_loss"], 1e6, rtol=0.03)
    assert agent.state == before and agent.predict_probabilities(obs[0])[0] > 0.9
    with pytest.raises(ValueError, match="A2C has no action values"):
        agent.predict_q(obs, 0)


def test_a_recurrent_critic_remembers_the_cue():
    "The cue is shown at the first of three steps, and paid ten times over at the last."
    cue = np.random.default_rng(0).choice([-1.0, 1], 300)
    obs = np.stack([cue[:, None] * [1, 0, 0, 0], np.tile(np.arange(4), (300, 1))], -1)
    steps = dict(
        obs=obs[:, :-1],
        next_obs=obs[:, 1:],
        action=np.zeros((300, 3), int),
        reward=cue[:, None] * [0, 0, 10],
        terminated=obs[:, 1:, 1] == 3,
    )
    data = rlnb.Dataset.from_arrays(
        **{name: x.reshape(900, *x.shape[2:]) for name, x in steps.items()}, action_space=spaces.Discrete(2)
    )
    agent = rlnb.DQN(
        data, memory="gru", memory_size=4, sequence_length=4, burn_in=2, gamma=0.5, tau=0.1, **FAST
    )
    learn(agent, 1000)
    np.testing.assert_allclose(
        agent.predict_q(obs[:4, :3], np.zeros((4, 3))), cue[:4, None] * [2.5, 5, 10], atol=1
    )
    returns = compare_returns(agent._inspector, data.select([0]))
    np.testing.assert_allclose(returns["realised"], cue[0] * np.array([2.5, 5, 10]))
    np.testing.assert_allclose(returns["predicted"], returns["realised"], atol=1)
    assert not agent.carry[0].any()
    agent.act(obs[0, 0])
    np.testing.assert_allclose(
        agent.carry[0][0], trace_memory(agent._inspector, data.select([0]))[0][0], atol=1e-6
    )
    sequences = agent.replay.sample(6, length=3, seed=0)
    assert (np.isnan(agent.compute_losses(sequences)["q"]) == ~sequences["mask"]).all()


def test_the_memory_picture_finds_how_far_back_an_action_looks():
    agent = rlnb.RDPG("rlnb/Pendulum-v1", hidden=(4,), memory_size=2)
    # A policy of the observation's latest change alone needs exactly one earlier step.
    agent.actor_policy.select_action = lambda features, allowed, random: tf.tanh(features[:, 3:4])
    agent.learner.statistics.normalizer.moments.variance.assign([1, 1, 1])
    agent.learner.statistics.differences.moments.variance.assign([0.01] * 3)
    changes = trace_memory(agent._inspector, agent.record(1))[1]
    assert changes[0] > 0.01 and changes[1:].max() < 1e-6


def test_pictures_take_any_space():
    space = spaces.Dict({"$gear": spaces.Discrete(3), "speed": spaces.Box(-np.inf, np.inf, (2,))})
    agent = make_small_agent("DQN", (space, spaces.Discrete(2)))
    figure = agent.plot_policy("$gear", "speed[1]")
    assert figure.axes[0].get_xlabel() == "$gear" and figure.axes[0].collections[0].get_array().shape == (
        45,
        3,
    )
    figure.canvas.draw()
    for call, message in (
        (lambda: agent.plot_policy("sped[0]"), "Did you mean"),
        (agent.plot_memory, "needs a memory"),
        (agent.plot_diagnostics, "no diagnostics"),
    ):
        with pytest.raises(ValueError, match=message):
            call()
    plt.close("all")


def report(total, result):
    result[4] |= {"kwh": np.float32(total), "reason": "time"} | (
        {"is_success": total % 2 == 0} if result[3] else {}
    )


class Meter(rlnb.CompiledEnv):
    "Like `Counter` with `report`, but each episode ends at random."

    observation_space = action_space = spaces.Box(-1, 1)

    def initial(self, random, count):
        return tf.zeros(count)

    def observe(self, state):
        return 0 * state[:, None]

    def transition(self, state, action, random):
        return state + 1, tf.ones_like(state), random.uniform(state.shape) < 0.3

    def info(self, state):
        return {"kwh": 2 * state, "is_success": state > 3}


@pytest.mark.parametrize("mode", [None, *gym.vector.AutoresetMode])
def test_info_reaches_the_history(mode):
    make = lambda: Counter(hook=report)  # noqa: E731
    env = gym.vector.SyncVectorEnv([make] * 2, autoreset_mode=mode) if mode else make
    history = learn(make_small_agent("DDPG", env, num_envs=2, info_keys=["kwh", "reason"]), 18)
    assert history["kwh"].tolist() == [3, 3, 6, 6, 9, 9] and history["is_success"].tolist() == [
        0,
        0,
        1,
        1,
        0,
        0,
    ]
    assert set(history["reason"]) == {"time"}


def test_compiled_info_reaches_everything(tmp_path):
    class Recorder(rlnb.Callback):
        episodes = []

        def on_episode_end(self, agent, episode):
            self.episodes.append(episode)

    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    agent = make_small_agent("DDPG", Meter(), num_envs=3, info_keys=("kwh",), eval_interval=100)
    history = learn(agent, 200, callbacks=[Recorder(), rlnb.TensorBoard(tmp_path / "logs")])
    agent.save(tmp_path)
    for table in history, agent.evaluate(50), rlnb.load(tmp_path).evaluations:
        assert (table["kwh"] == 2 * table["length"]).all() and (
            table["is_success"] == (table["length"] > 3)
        ).all()
    assert Recorder.episodes == history.to_dict("records") and rlnb.load(tmp_path).history.equals(history)
    assert "episode/kwh" in EventAccumulator(str(tmp_path / "logs")).Reload().Tags()["scalars"]
    with pytest.raises(ValueError, match="Did you mean 'kwh'"):
        make_small_agent("DDPG", Meter(), info_keys=("kWh",))
    with pytest.warns(match=r"\['kwh'\], but an episode's last info did not"):
        assert make_small_agent("DDPG", Counter(), info_keys=("kwh",)).evaluate(1)["kwh"].isna().all()


def test_info_reaches_a_study():
    config = rlnb.A2CConfig(hidden=(4,), info_keys=["kwh"])
    record = train(rlnb.A2C, config, Task(Meter), seed=0, steps=0, episodes=20)
    study = rlnb.Study([record | dict(algorithm="A2C", env="Meter", seed=0)])
    for table in study.runs, study.summary():
        assert (
            table["kwh"][0] == pytest.approx(2 * record["returns"].mean()) and 0 < table["is_success"][0] < 1
        )


def test_evaluate_takes_a_seed_and_may_explore():
    first, second = (make_small_agent("DDPG", Meter(), seed=seed) for seed in (0, 1))
    assert first.evaluate(20, seed=3).equals(second.evaluate(20, seed=3))
    assert not first.evaluate(20, seed=3).equals(first.evaluate(20, seed=4))
    agent = make_small_agent("DDPG", "Pendulum-v1")
    assert not agent.evaluate(1, seed=3).equals(agent.evaluate(1, seed=3, deterministic=False))


def test_errors_know_other_libraries_names():
    class DummyVecEnv:
        env_method = step_wait = print

    agent = make_small_agent("DDPG")
    for call, error, message in [
        (lambda: rlnb.SAC("Pendulum-v1", learning_starts=5), ValueError, "`warmup_steps`"),
        (lambda: rlnb.SAC("Pendulum-v1", ent_coef="auto"), ValueError, "`alpha`"),
        (lambda: rlnb.PPO("MlpPolicy", "CartPole-v1"), ValueError, r"rlnb.PPO\(env\)"),
        (lambda: rlnb.SAC("MlpPolicy", env="Pendulum-v1"), ValueError, r"rlnb.PPO\(env\)"),
        (lambda: agent.predict(make_random_batch(1)["obs"]), AttributeError, r"agent.act\(obs\)"),
        (lambda: agent.learn(total_timesteps=5), TypeError, r"agent.learn\(steps\)"),
        (lambda: agent.lern, AttributeError, "has no attribute 'lern'"),
        (lambda: rlnb.PPO(DummyVecEnv()), TypeError, "VecEnv.*num_envs="),
    ]:
        with pytest.raises(error, match=message):
            call()
