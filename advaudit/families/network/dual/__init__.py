"""The separable dual: a bound that keeps a ball around each layer's change, as well as each neuron's box."""
