"""Time deployed policies, the live curve and Dask workers. Rows go to results/workbench.csv.

Name parts to time only those: `workbench.py policies curve time_new_workers time_warm_workers`.
"""

import statistics
import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd
from jupyter_client.manager import run_kernel

import rlnb
from rlnb.lab.cluster import local_client

RESULTS = Path(__file__).parent / "results/workbench.csv"
Rows = Iterator[tuple[str, float, str]]

LITERT_ALONE = """
import statistics, sys, timeit
import numpy as np
from ai_edge_litert.interpreter import Interpreter
run = Interpreter(sys.argv[1]).get_signature_runner()
inputs = {name: np.full(x["shape"], 0.1, x["dtype"]) for name, x in run.get_input_details().items()}
print(statistics.median(timeit.repeat(lambda: run(**inputs), number=1000, repeat=15)) * 1000)
assert not {"tensorflow", "rlnb"} & set(sys.modules)
"""


def policies() -> Rows:
    "One observation, as the median of 15 rounds of 1,000 calls."
    for label, agent in (
        ("PPO 64x64", rlnb.PPO("rlnb/Pendulum-v1")),
        ("RDPG", rlnb.RDPG("rlnb/BlindPendulum-v0")),
    ):
        obs, policy = agent.observation_space.sample(), agent.deploy()
        rounds = timeit.repeat("policy.act(obs)", number=1000, repeat=15, globals=locals())
        yield f"{label}, policy.act", statistics.median(rounds) * 1000, "µs"
        with tempfile.TemporaryDirectory() as directory:
            policy.export(path := Path(directory, "policy.tflite"))
            printed = subprocess.check_output([sys.executable, "-c", LITERT_ALONE, path])
        yield f"{label}, exported, in LiteRT alone", float(printed), "µs"


KERNEL_SCRIPT = """
import statistics, time, rlnb
agent = rlnb.PPO("rlnb/CartPole-v1")
agent.learn(50_000)
def seconds(progress):
    started = time.perf_counter()
    agent.learn(102_400, progress=progress)
    return time.perf_counter() - started
pairs = [{shown: seconds(shown) for shown in (i % 2 == 0, i % 2 == 1)} for i in range(12)]
cost = 100 * statistics.median(pair[True] / pair[False] - 1 for pair in pairs)
"""


def curve() -> Rows:
    "In a Jupyter kernel, the median over 12 pairs of runs with and without it."
    with run_kernel() as kernel:
        reply = kernel.execute_interactive(KERNEL_SCRIPT, user_expressions={"cost": "cost"}, output_hook=id)
    yield (
        "live curve, cost in time",
        float(reply["content"]["user_expressions"]["cost"]["data"]["text/plain"]),
        "%",
    )


ALGOS = "DQN", "PPO", "A2C"


def time_study(algos: Any = ALGOS, seeds: int = 5, steps: int = 50_000, **where: Any) -> float:
    started = time.perf_counter()
    study = rlnb.compare(algos, "rlnb/CartPole-v1", seeds, steps=steps, progress=False, **where)
    assert study.runs["error"].isna().all()
    return time.perf_counter() - started


def make_scaling_rows(label: str, one: float, two: float) -> Rows:
    yield f"study on {label} workers, 1", one, "s"
    yield f"study on {label} workers, 2", two, "s"
    yield f"study on {label} workers, speed of 2 over 1", one / two, "times"


def time_new_workers() -> Rows:
    "Three algorithms and five seeds. Each worker starts, and compiles each algorithm for itself."
    return make_scaling_rows("new", time_study(workers=1), time_study(workers=2))


def time_warm_workers() -> Rows:
    "The same study on a standing cluster, whose workers have compiled those algorithms."
    with local_client(2) as client:
        for algo in ALGOS:
            time_study(algo, seeds=2, steps=2000, client=client)
        two = time_study(client=client)
        client.retire_workers(list(client.nthreads())[:1], close_workers=True)
        assert len(client.nthreads()) == 1
        return make_scaling_rows("warm", time_study(client=client), two)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (policies, curve, time_new_workers, time_warm_workers)}
    rows = [row for name in sys.argv[1:] or parts for row in parts[name]()]
    table = pd.DataFrame(rows, columns=["measure", "value", "unit"])
    if RESULTS.exists():
        table = pd.concat([pd.read_csv(RESULTS), table]).drop_duplicates("measure", keep="last")
    table.to_csv(RESULTS, index=False, float_format="%.3g")
    print(table.to_string(index=False))
