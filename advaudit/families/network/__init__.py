"""Feed-forward networks: dense, convolutional and residual."""
