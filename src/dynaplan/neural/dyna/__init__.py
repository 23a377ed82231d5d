"""DDQN, Dyna, Dyno and Dyna+options, which are settings of one neural agent."""
