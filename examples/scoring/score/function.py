"""Scores an applicant with a model that neither the caller nor the node's operator can read."""

import json
from pathlib import Path

import numpy as np

# This runs once. Every request starts from a snapshot that has the model loaded.
MODEL = json.loads(Path(__file__).with_name("model.json").read_text())


def handler(event):
    features = np.array([event[name] for name in MODEL["features"]])
    logit = features @ MODEL["weights"] + MODEL["bias"]
    return {"score": round(float(1 / (1 + np.exp(-logit))), 3)}
