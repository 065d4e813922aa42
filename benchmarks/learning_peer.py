"""SBX's SAC on four stacked frames, in the peers' environment: `learning_peer.py TASK STEPS SEED`.

It has SBX's default settings, and prints the final return and the training time as JSON.
"""

import json
import sys
import time

from learning_tasks import TASKS, stack_frames
from sbx import SAC
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import DummyVecEnv

if __name__ == "__main__":
    make_env, steps, seed = TASKS[sys.argv[1]], int(sys.argv[2]), int(sys.argv[3])
    start = time.perf_counter()
    model = SAC("MlpPolicy", stack_frames(make_env()), seed=seed).learn(steps)
    seconds = time.perf_counter() - start
    (envs := DummyVecEnv([lambda: stack_frames(make_env())])).seed(seed + 1)
    print(json.dumps({"return": evaluate_policy(model, envs, 30, warn=False)[0], "seconds": seconds}))
