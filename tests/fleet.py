"The processes of a small fleet: `fleet.py ROLE LOCATION [ARGUMENT]`."

import itertools
import os
import signal
import sys

import gymnasium as gym
import numpy as np
import pandas as pd

import rlnb


def make_episode(length):
    names = ["obs_0", "obs_1", "action_0", "reward", "next_obs_0", "next_obs_1"]
    frame = pd.DataFrame(np.random.default_rng(length).normal(size=(length, 6)), columns=names)
    return frame.assign(terminated=False, truncated=False)


def write_episodes(pool, writer):
    for number in itertools.count():
        print(pool.add(make_episode(1000), writer=writer, number=number), flush=True)


def kill_before_commit(pool):
    os.replace = pool.store._insert = lambda *_: os.kill(os.getpid(), signal.SIGKILL)
    pool.add(make_episode(1000))


def make_small_rdpg(pool, **settings):
    env = gym.make("Pendulum-v1", max_episode_steps=30)
    sizes = dict(hidden=(8,), memory_size=4, sequence_length=4, train_batch_size=16)
    return env, rlnb.RDPG((env.observation_space, env.action_space), pool=pool, **sizes | settings)


def run_episode(env, agent, **labels):
    agent.start_episode(**labels)
    (obs, _), truncated = env.reset(), False
    while not truncated:
        next_obs, reward, _, truncated, _ = env.step(action := agent.actor_predict(obs))
        agent.deposit(obs, action, reward, next_obs, truncated=truncated)
        obs = next_obs
    agent.end_episode()


def log(pool, vehicle):
    "Drives an episode for each line of input."
    env, agent = make_small_rdpg(pool, infer_mode=True)
    for _ in sys.stdin:
        run_episode(env, agent, vehicle=vehicle)
        print("logged", flush=True)


def train(pool, directory):
    "Trains and checkpoints for ever, and reports its updates and its replay's size."
    _, agent = make_small_rdpg(pool)
    agent.init_checkpoint(directory)
    while True:
        print(agent.state.update_step, len(agent.replay), flush=True)
        agent.train()
        agent.soft_update_target()
        agent.save_ckpt()


if __name__ == "__main__":
    globals()[sys.argv[1]](rlnb.Pool(sys.argv[2]), *sys.argv[3:])
