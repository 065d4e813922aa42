"Times pools and dataset files, with `mongod` on the PATH. Writes results/pools.csv and results/datasets.csv."

import statistics
import tempfile
import time
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import pandas as pd
from gymnasium.spaces import Box
from servers import Mongod

import rlnb

RESULTS = Path(__file__).parent / "results"
SPACES = Box(-np.inf, np.inf, (8,)), Box(-1, 1, (2,))


def make_random_steps(count: int, obs: int = 8, actions: int = 2) -> Any:
    "Random steps, which do not compress, in episodes of 1,000."
    rng = np.random.default_rng(0)
    seen, flags = rng.random((count + 1, obs), np.float32), np.arange(count) % 1000 == 999
    taken = dict(action=rng.random((count, actions), np.float32), reward=rng.random(count, np.float32))
    return rlnb.Dataset.from_arrays(
        obs=seen[:-1], next_obs=seen[1:], terminated=flags, truncated=flags & False, **taken
    )


def measure_median_ms(call: Callable[[], Any], repeats: int) -> float:
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        call()
        times.append(1000 * (time.perf_counter() - started))
    return round(statistics.median(times), 1)


def time_trainer(location: str) -> tuple[float, float]:
    "The seconds to fill a replay of 200,000 steps, and the process's peak in MB after 100 updates."
    agent, pool = rlnb.RDPG(SPACES, replay_buffer_size=200_000), rlnb.Pool(location)
    agent.touch_gpu()
    filling = measure_median_ms(lambda: agent.use_pool(pool), 1) / 1000
    measure_median_ms(agent.train, 100)
    # `getrusage` would include the parent's peak.
    kilobytes = Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]
    return round(filling, 1), round(int(kilobytes) / 1024)


def time_pool(location: str, size: int, frame: pd.DataFrame, train: bool = True) -> dict[str, float]:
    pool = rlnb.Pool(location)
    for number in range(len(pool), size):
        pool.add(frame, vehicle=f"van-{number % 10}")
    row = {
        "open, ms": measure_median_ms(lambda: rlnb.Pool(location).close(), 3),
        "add, ms": measure_median_ms(lambda: pool.add(frame, vehicle="van-0"), 30),
        "sample 32, ms": measure_median_ms(lambda: pool.sample(32), 15),
        "filtered, ms": measure_median_ms(lambda: pool.sample(32, vehicle="van-3"), 15),
    }
    if train:
        with ProcessPoolExecutor(1, get_context("spawn")) as fresh:
            row["filling a replay, s"], row["trainer's peak, MB"] = fresh.submit(
                time_trainer, location
            ).result()
    return row


def time_pools(directory: Path) -> pd.DataFrame:
    rows, narrow, wide = [], make_random_steps(1000).to_frame(), make_random_steps(1000, 40, 16).to_frame()
    with Mongod(directory) as server:
        for store, root in ("folder", directory / "pools"), ("MongoDB", server.url):
            for size, frame in (1000, narrow), (10_000, narrow), (400, wide):
                train = frame is narrow and store == "folder"
                times = time_pool(f"{root}/columns{frame.shape[1]}", size, frame, train)
                rows.append({"store": store, "columns": frame.shape[1], "episodes": size} | times)
                print(rows[-1], flush=True)
    return pd.DataFrame(rows)


def write_minari(dataset: Any, directory: Path, data_format: str) -> None:
    from minari.data_collector import EpisodeBuffer
    from minari.dataset.minari_storage import MinariStorage

    storage = MinariStorage.new(
        directory, dataset.observation_space, dataset.action_space, data_format=data_format
    )
    storage.update_metadata({"dataset_id": "random-v0", "minari_version": __import__("minari").__version__})
    storage.update_episodes(
        EpisodeBuffer(
            observations=np.vstack([part.obs, part.next_obs[-1:]]), actions=part.action, rewards=part.reward,
            terminations=part.terminated, truncations=part.truncated, infos={},
        )
        for part in dataset.split()
    )  # fmt: skip


def time_files(directory: Path) -> pd.DataFrame:
    dataset = make_random_steps(1_000_000, 17, 6)
    for suffix in "npz", "parquet":
        dataset.save(directory / f"log.{suffix}")
    dataset.to_frame()[:100_000].to_csv(directory / "log.csv", index=False)
    with h5py.File(directory / "log.hdf5", "w") as file:
        names = "observations", "actions", "rewards", "next_observations", "terminals", "timeouts"
        file.update(zip(names, dataset.log, strict=True))
    with warnings.catch_warnings(action="ignore"):
        for data_format in "hdf5", "arrow":
            write_minari(dataset, directory / data_format, data_format)
    files = {"NumPy": "log.npz", "Parquet": "log.parquet", "D4RL": "log.hdf5", "Minari, HDF5": "hdf5"}
    files |= {"Minari, Arrow": "arrow", "CSV, 100,000 steps": "log.csv"}
    times = {
        name: measure_median_ms(lambda file=file: rlnb.Dataset.load(directory / file), 3)
        for name, file in files.items()
    }
    print(times, flush=True)
    return (pd.Series(times, name="seconds").rename_axis("format") / 1000).round(2).reset_index()


if __name__ == "__main__":
    for name, measure in ("datasets", time_files), ("pools", time_pools):
        with tempfile.TemporaryDirectory() as scratch:
            measure(Path(scratch)).to_csv(RESULTS / f"{name}.csv", index=False)
