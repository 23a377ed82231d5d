"""Definitions that all layers share: the agent interface, transitions, serialization, JIT decorators and errors."""
