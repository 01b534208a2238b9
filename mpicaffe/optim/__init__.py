"""The optimiser: how summed gradients change the weights."""
