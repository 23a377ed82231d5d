"""The neural engine (JAX): networks, replay, pretrained models and agents."""
