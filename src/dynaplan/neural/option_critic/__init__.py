"""Neural option-critic (Bacon, Harb and Precup, 2017), with a deliberation cost (Harb et al., 2018)."""
