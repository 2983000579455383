"""Run an ONNX graph in torch, for its gradients. Verdicts never rest on this."""
