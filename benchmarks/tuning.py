"""What `rlnb.tune` gains, and how long it takes. Results go to results/tuning/.

tuning.py gains          30 trials on each task where the defaults are poor
tuning.py rlnb           times 30 trials of RDPG
tuning.py peer           times as many of SBX's SAC under Optuna, with the peers' Python
"""

import json
import os
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

RESULTS = Path(__file__).parent / "results/tuning"
GAINS = [("PPO", "rlnb/Pendulum-v1", 40_000), ("A2C", "rlnb/Tank-v0", 40_000)]
TASK, STEPS, TRIALS, EPISODES = "Pendulum-v1", 2000, 30, 10


def write_result(name: str, result: Any) -> None:
    RESULTS.mkdir(parents=True, exist_ok=True)
    (RESULTS / f"{name}.json").write_text(json.dumps(result, indent=1) + "\n")
    print(name, result)


def measure_gains() -> None:
    import rlnb

    rows = []
    for algorithm, task, steps in GAINS:
        table = rlnb.tune(algorithm, task, steps, TRIALS, progress=False).confirmation
        returns = {name: table[name].round().tolist() for name in ("default", "tuned")}
        rows.append(dict(algorithm=algorithm, task=task, steps=steps) | returns)
    write_result("gains", rows)


def time_rlnb() -> None:
    "From before the imports to the end of the last trial. The confirmation, which the peer lacks, comes after."
    started = time.time()
    import rlnb

    result = rlnb.tune(
        ("RDPG", dict(warmup_steps=100)), TASK, STEPS, TRIALS, confirmation_seeds=1, progress=False
    )
    finished = max(trial.datetime_complete for trial in result.study.trials).timestamp()
    write_result("rlnb", dict(seconds=round(finished - started)))


def run_peer_trials(storage: str, count: int) -> None:
    import optuna
    from sbx import SAC
    from stable_baselines3.common.evaluation import evaluate_policy

    def objective(trial: Any) -> float:
        model = SAC(
            "MlpPolicy", TASK, learning_rate=trial.suggest_float("learning_rate", 1e-4, 1e-2, log=True),
            gamma=trial.suggest_categorical("gamma", [0.9, 0.95, 0.98, 0.99, 0.995, 0.999]),
            tau=trial.suggest_float("tau", 0.003, 0.1, log=True), seed=trial.number,
        )  # fmt: skip
        for index in range(4):
            model.learn(STEPS // 4, reset_num_timesteps=False)
            trial.report(score := evaluate_policy(model, model.get_env(), EPISODES)[0], index)
            if index < 3 and trial.should_prune():
                raise optuna.TrialPruned
        return score

    optuna.load_study(study_name="peer", storage=storage).optimize(objective, count)


def time_peer() -> None:
    "SBX's defaults, with Optuna's median pruner and a process for each core."
    import optuna

    started, cores = time.perf_counter(), os.process_cpu_count()
    with TemporaryDirectory() as directory, ProcessPoolExecutor(cores, get_context("spawn")) as pool:
        optuna.create_study(
            study_name="peer", storage=(storage := f"sqlite:///{directory}/peer.db"), direction="maximize"
        )
        list(
            pool.map(run_peer_trials, [storage] * cores, [len(range(i, TRIALS, cores)) for i in range(cores)])
        )
    write_result("peer", dict(seconds=round(time.perf_counter() - started)))


if __name__ == "__main__":
    {"gains": measure_gains, "rlnb": time_rlnb, "peer": time_peer}[sys.argv[1]]()
