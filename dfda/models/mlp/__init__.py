"""The functional multi-layer perceptron."""
