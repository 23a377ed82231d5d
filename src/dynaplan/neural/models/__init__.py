"""Neural models of actions and of options, with their pretraining and evaluation."""
