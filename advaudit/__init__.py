"""Audit trained classifiers against adversarial inputs."""

import os

# onnxruntime reads this when it loads; advaudit never uses the network unasked.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
