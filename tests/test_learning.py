"Learning with default settings. An untrained agent fails each of these."

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
import truck
from baselines import blind_pendulum
from helpers import learn
from learning import run_job
from learning_jobs import REPORTING

import rlnb

pytestmark = pytest.mark.slow
seeds = pytest.mark.parametrize("seed", [0, 1, 2])


def train_and_evaluate(agent, steps, episodes=30):
    learn(agent, steps)
    mean = agent.evaluate(episodes)["return"].mean()
    print(f"{agent} at step {agent.steps}: {mean:.2f}")
    return mean


@seeds
@pytest.mark.parametrize("env", ["rlnb/BlindPendulum-v0", blind_pendulum])
def test_rdpg_masters_the_blind_pendulum_and_stays_there(env, seed):
    agent = rlnb.RDPG(env, seed=seed)
    assert train_and_evaluate(agent, 20_000) >= -220
    assert train_and_evaluate(agent, 20_000) >= -220


def make_pendulum_in_millimetres():
    space = gym.spaces.Box(np.float32([800, 3300]), np.float32([2200, 4700]))
    return gym.wrappers.TransformObservation(
        blind_pendulum(), lambda obs: np.float32(700 * obs + [1500, 4000]), space
    )


@seeds
@pytest.mark.parametrize("env", [make_pendulum_in_millimetres, blind_pendulum, "rlnb/BlindPendulum-v0"])
def test_rdpg_masters_the_blind_pendulum_in_any_unit(env, seed):
    assert train_and_evaluate(rlnb.RDPG(env, seed=seed), 15_000) >= -220


@pytest.mark.parametrize(
    "algorithm, scale, steps, target", [("DQN", 1e4, 30_000, 150), ("PPO", 1e-6, 50_000, 450)]
)
def test_cartpole_is_learned_in_any_unit(algorithm, scale, steps, target):
    def make_env():
        space = gym.spaces.Box(-np.inf, np.inf, (4,))
        return gym.wrappers.TransformObservation(gym.make("CartPole-v1"), lambda obs: obs * scale, space)

    assert train_and_evaluate(getattr(rlnb, algorithm)(make_env), steps) >= target


@seeds
def test_ppo_masters_minigrid_by_its_id(seed):
    assert (
        train_and_evaluate(rlnb.PPO("minigrid:MiniGrid-Empty-Random-6x6-v0", seed=seed), 49_152, episodes=100)
        >= 0.9
    )


@pytest.mark.parametrize("job", [job for job in REPORTING if job.goal is not None], ids=str)
def test_the_median_seed_ends_at_the_goal(job):
    returns = [[row["return"] for row in run_job(job, seed)] for seed in job.seeds]
    assert (np.median(returns, axis=0).round(6) >= job.goal).all()


@seeds
def test_ddpg_needs_the_velocity(seed):
    assert train_and_evaluate(rlnb.DDPG("Pendulum-v1", seed=seed), 20_000) >= -200
    assert train_and_evaluate(rlnb.DDPG("rlnb/BlindPendulum-v0", seed=seed), 20_000) < -500


@seeds
def test_whole_episodes_reach_back_thirty_steps(seed):
    agent = rlnb.RDPG("rlnb/Recall-v0", env_kwargs={"delay": 30}, sequence_length=None, seed=seed)
    assert train_and_evaluate(agent, 20_000, episodes=200) >= 0.9


@seeds
def test_the_hand_driven_loop_masters_the_blind_pendulum(seed):
    env = blind_pendulum()
    agent = rlnb.RDPG((env.observation_space, env.action_space), seed=seed)
    env.reset(seed=seed)
    for _ in range(100):
        agent.start_episode()
        (obs, _), ended = env.reset(), False
        while not ended:
            action = agent.actor_predict(pd.Series(obs))
            next_obs, reward, terminated, truncated, _ = env.step(action)
            agent.deposit(obs, action, reward, next_obs, terminated, truncated)
            obs, ended = next_obs, terminated or truncated
        agent.end_episode()
        for _ in range(100):
            assert np.isfinite(agent.train()).all()
            agent.soft_update_target()
    mean = agent.evaluate(30, env=blind_pendulum)["return"].mean()
    print(f"By hand: {mean:.2f}")
    assert mean >= -220


def test_rdpg_beats_the_best_constant_pedal_map():
    rows = (
        truck.measure_policy(name, {"generated": None})
        for name in ("default map", "best constant map", "RDPG")
    )
    default, best, ours = (pd.DataFrame(runs).mean(numeric_only=True) for runs in rows)
    assert ours["return"] > best["return"] > 40 and ours["Wh/km"] < default["Wh/km"]
    assert ours["metres"] == pytest.approx(default["metres"], rel=0.01)
