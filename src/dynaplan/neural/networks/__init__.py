"""Multilayer perceptrons with their input features and output heads, replay buffers and random streams."""
