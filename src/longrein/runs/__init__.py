"""One process's work on a run: starting or resuming it, training, logging, saving and forking."""
