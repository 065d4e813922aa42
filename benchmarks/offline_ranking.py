"""How well `evaluate_offline` ranks policies of mixed quality. Usage: offline_ranking.py [LOG ...]

The policies are agents at three stages of training on a log, with and without their constraint. Each is
judged from the log, and then played in the simulator.
"""

import sys
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from offline_logs import TASKS, get_path

import rlnb
from rlnb.lab.offline_evaluation import OfflineEvaluator

RESULTS = Path(__file__).parent / "results/offline_ranking"
LOGS = "noisy tank", "lander", "discrete lander"
STAGES = 30, 300, 2000


def make_policies(data: Any, seed: int) -> Iterator[tuple[str, Any]]:
    "Each agent is yielded at each stage, and must be used before the next."
    if data.action.dtype.kind == "f":
        variants = [("BC", {}), ("IQL", {}), ("DDPG", {}), ("DDPG", dict(trust_radius=None))]
    else:
        variants = [("BC", {}), ("IQL", {}), ("CQL", {}), ("CQL", dict(cql_weight=0.0))]
    for algorithm, settings in variants:
        agent = getattr(rlnb, algorithm)(data, seed=seed, **settings)
        for steps in STAGES:
            agent.learn(steps - agent.steps, progress=False)
            yield f"{algorithm}{', unconstrained' * bool(settings)}, {steps}", agent
    if "tank_c" in repr(data):
        agent = rlnb.RDPG(data, seed=seed)
        for steps in STAGES:
            agent.learn(steps - agent.steps, progress=False)
            yield f"RDPG, {steps}", agent


def rank_policies(log: str, data: Any, seed: int = 0) -> pd.DataFrame:
    evaluator, rows = OfflineEvaluator(data, gamma=0.99, seed=seed), []
    for name, agent in make_policies(data, seed):
        returns = agent.evaluate(512 if "tank" in log else 30, TASKS[log], seed=seed)["return"]
        rows.append({"policy": name, "return": returns.mean()} | evaluator.score(agent))
    return pd.DataFrame(rows)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    RESULTS.mkdir(parents=True, exist_ok=True)
    for log in sys.argv[1:] or LOGS:
        table = rank_policies(log, rlnb.Dataset.load(get_path(log)))
        table.round(3).to_csv(RESULTS / get_path(log, ".csv").name, index=False)
        print(log, np.corrcoef(table["return"].rank(), table["value"].rank())[0, 1])
