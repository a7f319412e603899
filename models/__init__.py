"""Arrays to trained networks to ONNX. Knows nothing of ROOT."""
