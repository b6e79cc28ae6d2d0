"""Uses a trained model: predict, evaluate, export."""

import os

# Otherwise onnxruntime reports its use to Microsoft. It reads this as it is imported.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
