"Off-policy agents that learn from logs: staying near them, saving, fine-tuning, deploying and judging."

import pickle

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from gymnasium import spaces
from helpers import learn, make_random_batch, make_small_agent
from offline_logs import TANK_COLUMNS
from offline_returns import step_tank

import rlnb
from rlnb.envs.tank import Tank, make_tank_logs
from rlnb.graph.randomness import Random
from rlnb.lab.cli import main


@pytest.fixture(scope="module")
def tank():
    return rlnb.Dataset.from_frame(make_tank_logs(3), **TANK_COLUMNS)


def make_bandit(action, reward, **options):
    obs = np.zeros((len(reward), 1))
    return rlnb.Dataset.from_arrays(
        obs=obs, action=action, reward=reward, next_obs=obs, terminated=obs + 1, **options
    )


@pytest.mark.slow(unless="DDPG")
@pytest.mark.parametrize("algorithm", ["DDPG", "RDPG", "TD3", "SAC", "TQC", "TD3BC", "IQL", "FQL"])
def test_narrow_logs_keep_the_policy_near(algorithm):
    "The reward rises with the action, but only 0.5 ± 0.01 was ever tried."
    action = np.random.default_rng(0).normal(0.5, 0.01, (2000, 1))
    data = make_bandit(action, action[:, 0], action_space=spaces.Box(-1, 1))
    learn(agent := getattr(rlnb, algorithm)(data, hidden=(16,)), 3000)
    assert abs(agent.act([0]).item() - 0.5) < 0.03


def test_without_the_constraint_the_policy_leaves_the_logs():
    action = np.random.default_rng(0).normal(0.5, 0.01, (2000, 1))
    data = make_bandit(action, action[:, 0], action_space=spaces.Box(-1, 1))
    learn(agent := rlnb.DDPG(data, hidden=(16,), trust_radius=None), 3000)
    assert abs(agent.act([0]).item() - 0.5) > 0.3


@pytest.mark.slow(unless="SACDiscrete")
@pytest.mark.parametrize("algorithm", ["SACDiscrete", "DQN", "CQL", "IQL"])
def test_an_untried_choice_is_avoided(algorithm):
    action = np.arange(200) % 2
    data = make_bandit(action, action - 3.0, action_space=spaces.Discrete(3))
    learn(agent := getattr(rlnb, algorithm)(data, hidden=(8,), layer_norm=False, learning_rate=0.01), 500)
    assert agent.act([0]) == 1


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", ["PDQN", "MPDQN", "SPDQN", "IQL", "BC"])
def test_parameterised_actions_learn_from_logs(algorithm):
    data = rlnb.PDQN("rlnb/Platform-v0").record(300)
    history = learn(agent := make_small_agent(algorithm, data, memory="gru"), 200)
    assert np.isfinite(history["loss"]).all() and agent.act(data.obs[0]) in data.action_space


def test_masks_reach_the_losses_from_a_pool(tmp_path):
    logger = make_small_agent("DQN", (spaces.Box(0, 1), spaces.Discrete(3)), pool=rlnb.Pool(tmp_path))
    logger.deposit([0], 0, 1.0, [1], truncated=True, action_mask=[1, 0, 0], next_action_mask=[0, 1, 1])
    logger.end_episode()
    batch = (agent := make_small_agent("CQL", rlnb.Pool(tmp_path))).replay.sample(1)
    assert batch["action_mask"].tolist() == [[1, 0, 0]] and batch["next_action_mask"].tolist() == [[0, 1, 1]]
    losses = agent.compute_losses(batch)  # With one allowed action there is no penalty.
    np.testing.assert_allclose(losses["critic"], losses["critic_loss"], atol=1e-6)
    assert learn(logger, 100)["return"].tolist() == [1] and logger.state.update_step == 100


@pytest.mark.slow(unless="DDPG")
@pytest.mark.parametrize("algorithm", ["DDPG", "RDPG"])
def test_an_agent_resumes_deploys_and_fine_tunes(algorithm, tank, tmp_path):
    agent = make_small_agent(algorithm, tank)
    history = learn(agent, 150)
    assert (
        history["step"].tolist() == [100, 150]
        and agent.steps == 150
        and agent.plot().axes[0].get_ylabel() == "loss"
    )
    agent.save(tmp_path / "whole"), agent.save(tmp_path / "light", replay=False)
    with pytest.raises(ValueError, match="needs a dataset"):
        learn(rlnb.load(tmp_path / "light"), 1)
    learn(resumed := rlnb.load(tmp_path / "light", tank), 50), learn(agent, 50)
    assert resumed.state == agent.state

    policy, row = (
        rlnb.load(tmp_path / "whole").deploy(),
        pd.Series(dict(setpoint_c=55, note="x", tank_c=50.0)),
    )
    expected = policy.act(np.array([50.0, 55]))
    for obs in row, dict(row):
        policy.reset()
        assert policy.act(obs) == expected
    assert policy.obs_columns == ("tank_c", "setpoint_c") and policy.action_space == tank.action_space
    with pytest.raises(ValueError, match="lacks the column 'tank_c'"):
        policy.act(row.drop("tank_c"))

    agent.config = agent.config.with_exploration_noise(0).with_warmup_steps(10_000)
    first_action = agent.act([[50, 50]]).item()
    history = agent.fine_tune("rlnb/Tank-v0", 200, progress=False)
    assert history["length"].tolist() == [200] and agent.steps == 400 and agent.state.update_step > 280
    assert np.abs(agent.replay.to_dataset().action[:16] - first_action).max() < 15  # Not random
    copy = pickle.loads(pickle.dumps(agent))
    learn(copy, 50), learn(agent, 50)
    assert copy.state == agent.state


def test_half_of_a_batch_comes_from_the_logs():
    class Counting(rlnb.DDPG):
        def losses(self, batch):
            return super().losses(batch) | {"logged": batch.reward * batch.reward_unit - 7}

    agent = Counting(
        make_bandit(np.zeros((1000, 1)), np.full(1000, 8.0), action_space=spaces.Box(-1, 1)), hidden=(4,)
    )
    agent.deposit([0], [0], 7.0, [0], terminated=True), agent.end_episode()
    learn(agent, 10)
    np.testing.assert_allclose(agent.diagnostics["logged"], 0.5, atol=1e-5)


def test_there_is_no_warm_up_after_update():
    agent = make_small_agent("DDPG", warmup_steps=1000, exploration_noise=0)
    agent.update(**make_random_batch(8))
    learn(agent, 30)
    assert np.abs(agent.replay.to_dataset().action).max() < 0.5 and agent.state.update_step > 1


def test_the_memory_is_told_the_applied_action(tank):
    agent = make_small_agent("RDPG", tank)
    state = agent.state
    rng = np.random.default_rng(0)
    agent.state = state.replace(
        params={name: rng.normal(0, 0.4, x.shape) for name, x in state.params.items()}
    )
    applied = np.array([[tank.action_space.low[0] / 2 + tank.action_space.high[0] / 2], [70]])
    expected = agent.actor_predict_step(tank.obs[None, :2], applied[None])[0, 1]
    for policy in agent, agent.deploy():
        actions = []
        for action in 70, [70], {"heater_pct": 70}, 30:
            policy.reset(), policy.act(tank.obs[0]), policy.set_last_action(action)
            actions.append(policy.act(tank.obs[1]))
        np.testing.assert_allclose(actions[:3], [expected] * 3, rtol=1e-5)
        assert abs(actions[3] - expected) > 0.1


def test_the_peers_tank_is_rlnbs():
    state, heater = np.random.default_rng(0).uniform(10, 60, (5, 4)), np.array([-5.0, 0, 40, 120])
    ours, reward, _ = Tank().transition(
        tuple(map(np.float32, state)), np.float32(heater[:, None]), Random(0, 0)
    )
    theirs, their_reward = step_tank(state[:4], heater, np.random.default_rng(0))
    np.testing.assert_allclose([*ours[:2], reward], [*theirs[:2], their_reward], atol=1e-4)


def test_bad_sources_are_named(tank):
    for make, error, message in [
        (lambda: rlnb.PPO(tank), TypeError, "off-policy agent"),
        (lambda: rlnb.IQL("Pendulum-v1"), TypeError, "learns from an rlnb.Dataset"),
        (lambda: rlnb.CQL(tank), ValueError, "the data has Box.*TD3BC"),
        (lambda: rlnb.SAC(tank, priority_exponent=0.5), ValueError, "priority_exponent=0"),
        (lambda: rlnb.FQL(tank, memory="lstm"), ValueError, "memory must be None"),
        (lambda: rlnb.BC(tank).fine_tune("Pendulum-v1", 1), ValueError, "observation space"),
        (lambda: rlnb.evaluate_offline(rlnb.DDPG("Pendulum-v1"), tank), ValueError, "but the data has"),
        (lambda: rlnb.evaluate_offline({"a": 3}, tank), TypeError, "A policy is an agent"),
    ]:
        with pytest.raises(error, match=message):
            make()


def test_the_offline_value_of_episodes_that_end():
    "A reward of 1 for five steps, at a discount of 0.9."
    step = np.arange(1000.0)[:, None] % 5
    steps = dict(
        obs=step,
        action=np.random.default_rng(0).integers(2, size=1000),
        reward=np.ones(1000),
        next_obs=step + 1,
        terminated=step == 4,
    )
    data = rlnb.Dataset.from_arrays(**steps)
    agent, keeper = make_small_agent("BC", data, gamma=0.9), rlnb.KeepBest(every=100)
    learn(agent, 100, callbacks=[keeper])
    np.testing.assert_allclose(keeper.score, 4.0951, atol=0.02)


def test_the_command_line_reads_named_columns(tmp_path):
    make_tank_logs(2).to_excel(path := tmp_path / "tank log.xlsx")
    columns = (
        "--obs tank_c,setpoint_c --action heater_pct --reward reward --episode batch --time timestamp".split()
    )
    arguments = ["train", "bc", str(path), "--steps", "10", "--out", str(tmp_path / "run"), *columns]
    for extra in [], ["--resume"]:
        result = CliRunner().invoke(main, arguments + extra)
        assert result.exit_code == 0, result.output
    assert (agent := rlnb.load(tmp_path / "run")).steps == 20 and agent.deploy().action_columns == (
        "heater_pct",
    )


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", ["RDPG", "TD3BC", "IQL", "FQL"])
def test_the_tanks_logs_are_beaten(algorithm):
    data = rlnb.Dataset.from_frame(make_tank_logs(200), **TANK_COLUMNS)
    learn(agent := getattr(rlnb, algorithm)(data, env="rlnb/Tank-v0"), 5000)
    assert agent.evaluate(256)["return"].mean() > data.episodes()["return"].mean() + 100
