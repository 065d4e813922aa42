"""The learning suite: each job's return at the end of a fixed budget. See `learning.py --help`.

Defaults are chosen on the tuning half and judged on the reporting half. The two share no task and no seed.
"""

import argparse
import json
import re
import subprocess
import time
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import pandas as pd
from learning_jobs import HALVES, PEER, Job
from learning_tasks import SCORING_TASKS, TASKS

import rlnb

DIRECTORY = Path(__file__).parent
RESULTS, PEER_PYTHON = DIRECTORY / "results/learning", DIRECTORY.parent / ".tools/peers/bin/python"


def run_job(job: Job, seed: int) -> Iterator[dict[str, Any]]:
    "The return and the training time so far, at each of the job's budgets."
    if job.algorithm == PEER:
        command = [PEER_PYTHON, DIRECTORY / "learning_peer.py", job.task, str(job.budgets[0]), str(seed)]
        output = subprocess.run(command, check=True, capture_output=True, text=True).stdout
        yield {"steps": job.budgets[0]} | json.loads(output.splitlines()[-1])
        return
    start = time.perf_counter()
    with closing(getattr(rlnb, job.algorithm)(TASKS[job.task], seed=seed, **job.settings)) as agent:
        for budget in job.budgets:
            agent.learn(max(0, budget - agent.steps), progress=False)
            seconds = time.perf_counter() - start
            score = agent.evaluate(job.episodes, SCORING_TASKS.get(job.task))["return"].mean()
            yield {"steps": budget, "return": score, "seconds": seconds}
            start = time.perf_counter() - seconds


def store_rows(job: Job, half: str, seed: int, rows: list[dict[str, Any]]) -> None:
    "Replace this seed's rows in the job's file."
    path = RESULTS / half / f"{re.sub(r'[^\w.]+', '-', str(job))[:120].strip('-')}.csv"
    labels = dict(
        task=job.task, agent=job.algorithm, settings=job.describe_settings(), goal=job.goal, seed=seed
    )
    frame = pd.DataFrame([labels | row for row in rows]).round({"return": 3, "seconds": 1})
    if path.exists():
        frame = pd.concat([pd.read_csv(path).query("seed != @seed"), frame]).sort_values(["seed", "steps"])
    path.parent.mkdir(parents=True, exist_ok=True)
    frame.to_csv(path, index=False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("half", choices=HALVES)
    parser.add_argument(
        "patterns", nargs="*", default=[""], help="regular expressions that select jobs by name"
    )
    parser.add_argument("--seeds", type=int, nargs="+", help="in place of each job's own")
    parser.add_argument("--untimed", action="store_true", help="store no seconds, as the machine is not idle")
    options = parser.parse_args()
    for job in HALVES[options.half]:
        if any(re.search(pattern, str(job)) for pattern in options.patterns):
            for seed in options.seeds or job.seeds:
                rows = [row | ({"seconds": None} if options.untimed else {}) for row in run_job(job, seed)]
                store_rows(job, options.half, seed, rows)
                print(f"{job}, seed {seed}:", *(f"{row['return']:.4g}" for row in rows), flush=True)


if __name__ == "__main__":
    main()
