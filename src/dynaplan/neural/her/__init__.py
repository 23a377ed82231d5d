"""Double DQN with hindsight experience replay (Andrychowicz et al., 2017): the flat baseline for many goals."""
