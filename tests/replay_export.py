"""Plays recorded episodes through exported policies, in a process that cannot import rlnb.

Usage: replay_export.py litert|onnx|saved_model DIRECTORY... Each holds the three exports and `episodes.npz`.
"""

import sys
from pathlib import Path

import numpy as np

kind, *directories = sys.argv[1:]
for module in "rlnb", "gymnasium", *(["tensorflow", "keras"] if kind != "saved_model" else []):
    sys.modules[module] = None


def litert(directory):
    from ai_edge_litert.interpreter import Interpreter

    runner = Interpreter(str(directory / "policy.tflite")).get_signature_runner()
    return runner, {name: tuple(x["shape"][1:]) for name, x in runner.get_input_details().items()}


def onnx(directory):
    import onnxruntime

    session = onnxruntime.InferenceSession(directory / "policy.onnx")
    names = [output.name for output in session.get_outputs()]
    shapes = {x.name: tuple(x.shape[1:]) for x in session.get_inputs()}
    return lambda **inputs: dict(zip(names, session.run(None, inputs), strict=True)), shapes


def saved_model(directory):
    import tensorflow as tf

    function = tf.saved_model.load(str(directory / "policy")).signatures["serving_default"]
    shapes = {name: tuple(x.shape[1:]) for name, x in function.structured_input_signature[1].items()}
    return lambda **inputs: function(**tf.nest.map_structure(tf.constant, inputs)), shapes


for directory in map(Path, directories):
    run, shapes = {"litert": litert, "onnx": onnx, "saved_model": saved_model}[kind](directory)
    recorded, outputs = dict(np.load(directory / "episodes.npz")), {}
    for step, first in enumerate(recorded.pop("first")):
        inputs = {name: recorded[name][step][None] for name in shapes.keys() - {"carry"}}
        if "carry" in shapes:
            inputs["carry"] = np.zeros((1, *shapes["carry"]), np.float32) if first else outputs["next_carry"]
        outputs = {name: np.asarray(x) for name, x in run(**inputs).items()}
        assert outputs.keys() - {"next_carry"} == recorded.keys() - shapes.keys(), directory
        for name in outputs.keys() - {"next_carry"}:
            assert outputs[name].dtype == recorded[name].dtype, (directory, name)
            np.testing.assert_allclose(
                outputs[name][0], recorded[name][step], 1e-5, 1e-5, err_msg=str(directory)
            )
print(len(directories), "agree")
