"""Returns of the offline algorithms on the logs of offline_logs.py, with default settings.

    offline_returns.py rlnb [--logs ...] [--algorithms ...] [--seeds ...] [--short]
    offline_returns.py d3rlpy [--logs ...]    with the peers' Python, after rlnb's runs
    offline_returns.py fine-tune [--logs ...] [--seeds ...]

Each run is stored in results/offline_returns/ as it finishes.
"""

import argparse
import csv
import time
from collections.abc import Callable, Iterator
from itertools import product
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from offline_logs import TASKS, get_path

RESULTS = Path(__file__).parent / "results/offline_returns"
STEPS, FINE_TUNING_STEPS = 4000, 6000
ALGORITHMS = {
    "real": "RDPG IQL TD3BC FQL BC IDQL GMPO SRPO QGPO GMPG".split(),
    "discrete": "IQL CQL BC".split(),
}
PEERS = {"real": ["IQL", "TD3PlusBC", "ReBRAC", "CQL"], "discrete": ["DiscreteCQL"]}


def get_kind(log: str) -> str:
    return "discrete" if "discrete" in log else "real"


def get_result_path(*labels: Any) -> Path:
    return RESULTS / f"{'-'.join(map(str, labels)).replace(' ', '_')}.csv"


def write_rows(path: Path, rows: list[dict[str, Any]]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with open(path, "w", newline="") as file:
        table = csv.DictWriter(file, list(rows[0]), lineterminator="\n")
        table.writeheader()
        table.writerows(rows)
    print(*rows, sep="\n", flush=True)


def count_episodes(log: str) -> int:
    return 2048 if "tank" in log else 50


def run_rlnb(log: str, algorithm: str, seed: int, is_short: bool) -> Iterator[dict[str, Any]]:
    "The seconds are processor time, with compiling."
    import rlnb

    data, seconds = rlnb.Dataset.load(get_path(log)), 0.0
    agent = getattr(rlnb, algorithm)(data, env=TASKS[log], seed=seed)
    for steps in [STEPS] if is_short else [STEPS, 4 * STEPS]:
        started = time.process_time()
        agent.learn(steps - agent.steps, progress=False)
        seconds += time.process_time() - started
        score = agent.evaluate(count_episodes(log), seed=seed)["return"].mean()
        logged = round(data.episodes()["return"].mean(), 1)
        yield dict(
            log=log,
            logged=logged,
            policy=algorithm,
            seed=seed,
            steps=steps,
            score=round(score, 1),
            seconds=round(seconds),
        )


def step_tank(state: np.ndarray, heater: np.ndarray, rng: Any) -> tuple[np.ndarray, np.ndarray]:
    "rlnb/Tank-v0 in NumPy, since the peers' Python has no TensorFlow. A test checks that they agree."
    tank, jacket, feed, setpoint = state
    jacket = jacket + (20 + 0.8 * np.clip(heater, 0, 100) - jacket) / 5
    tank = tank + (jacket - tank) / 15 + (feed - tank) / 40
    feed = np.clip(feed + rng.normal(0, 0.3, len(feed)), 5, 35)
    following = np.where(rng.random(len(feed)) < 1 / 60, rng.uniform(35, 65, len(feed)).round(), setpoint)
    return np.array([tank, jacket, feed, following]), -abs(tank - setpoint)


def evaluate_peer(log: str, act: Callable[[np.ndarray], np.ndarray]) -> float:
    rng, count, total = np.random.default_rng(0), count_episodes(log), 0.0
    if "tank" in log:
        state = rng.uniform([35, 0, 10, 35], [60, 15, 30, 65], (count, 4)).T
        state[1], state[3] = state[0] + state[1], state[3].round()
        for _ in range(200):
            obs = np.stack([state[0] + rng.normal(0, 0.1, count), state[3]], 1)
            state, reward = step_tank(state, act(obs)[:, 0], rng)
            total += reward.sum()
        return total / count
    envs = gym.make_vec(TASKS[log], count, "sync")
    obs, is_running = envs.reset(seed=0)[0], np.ones(count, bool)
    while is_running.any():
        obs, reward, terminated, truncated, _ = envs.step(act(obs))
        total, is_running = total + reward[is_running].sum(), is_running & ~(terminated | truncated)
    return total / count


def run_d3rlpy(log: str, algorithm: str) -> Iterator[dict[str, Any]]:
    "Its defaults, with scalers and rlnb's layers, for the seconds that rlnb's first choice took on seed 0."
    import d3rlpy
    import torch

    torch.set_num_threads(1)
    with open(get_result_path(log, ALGORITHMS[get_kind(log)][0], 0)) as file:
        ours = next(csv.DictReader(file))
    arrays, scalers = np.load(get_path(log, ".plain.npz")), d3rlpy.preprocessing
    data = d3rlpy.dataset.MDPDataset(
        arrays["obs"].astype(np.float32),
        *(arrays[x] for x in ("action", "reward", "terminated")),
        arrays["truncated"] & ~arrays["terminated"],
        action_space=getattr(d3rlpy.ActionSpace, "CONTINUOUS" if get_kind(log) == "real" else "DISCRETE"),
    )
    d3rlpy.seed(0)
    config_class, layers = (
        getattr(d3rlpy.algos, f"{algorithm}Config"),
        d3rlpy.models.VectorEncoderFactory([128, 128]),
    )
    settings = {name: layers for name in vars(config_class()) if name.endswith("encoder_factory")}
    if algorithm == "ReBRAC":
        settings["critic_encoder_factory"] = d3rlpy.models.VectorEncoderFactory(
            [128, 128], use_layer_norm=True
        )
    settings |= dict(
        observation_scaler=scalers.StandardObservationScaler(),
        reward_scaler=scalers.ReturnBasedRewardScaler(multiplier=1000.0),
    )
    settings |= dict(action_scaler=scalers.MinMaxActionScaler()) if get_kind(log) == "real" else {}
    agent, started = config_class(**settings).create(), time.process_time()
    for _ in agent.fitter(
        data, 10**7, 50, logger_adapter=d3rlpy.logging.NoopAdapterFactory(), show_progress=False
    ):
        if (seconds := time.process_time() - started) >= float(ours["seconds"]):
            break
    score = evaluate_peer(log, lambda obs: agent.predict(obs.astype(np.float32)))
    yield ours | dict(
        policy=f"d3rlpy {algorithm}", steps=agent.grad_step, score=round(score, 1), seconds=round(seconds)
    )


def run_fine_tuning(log: str, seed: int) -> Iterator[dict[str, Any]]:
    "rlnb's first choice for the log, beside RDPG or DQN from scratch."
    import rlnb

    algorithm, task = ALGORITHMS[get_kind(log)][0], TASKS[log]
    agent = getattr(rlnb, algorithm)(rlnb.Dataset.load(get_path(log)), env=task, seed=seed)
    agent.learn(STEPS, progress=False)
    offline = agent.evaluate(count_episodes(log), seed=seed)["return"].mean()
    history = agent.fine_tune(task, FINE_TUNING_STEPS, progress=False)
    scratch = getattr(rlnb, {"IQL": "DQN"}.get(algorithm, algorithm))(task, seed=seed)
    scratch.learn(FINE_TUNING_STEPS, progress=False)
    tuned, untuned = (x.evaluate(count_episodes(log), seed=seed)["return"].mean() for x in (agent, scratch))
    scores = dict(offline=offline, first_ten=history["return"][:10].mean(), fine_tuned=tuned, scratch=untuned)
    yield dict(log=log, policy=algorithm, seed=seed) | {name: round(x, 1) for name, x in scores.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("job", choices=["rlnb", "d3rlpy", "fine-tune"])
    parser.add_argument("--logs", nargs="+", choices=TASKS, default=TASKS)
    parser.add_argument("--algorithms", nargs="+")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--short", action="store_true", help="skip the longer training")
    options = parser.parse_args()
    for seed, log in product([0] if options.job == "d3rlpy" else options.seeds, options.logs):
        if options.job == "fine-tune":
            write_rows(get_result_path(f"fine_tuning/{log}", seed), list(run_fine_tuning(log, seed)))
            continue
        for name in (ALGORITHMS if options.job == "rlnb" else PEERS)[get_kind(log)]:
            if options.job == "d3rlpy":
                write_rows(get_result_path(log, "d3rlpy", name), list(run_d3rlpy(log, name)))
            elif name in (options.algorithms or [name]):
                write_rows(get_result_path(log, name, seed), list(run_rlnb(log, name, seed, options.short)))


if __name__ == "__main__":
    main()
