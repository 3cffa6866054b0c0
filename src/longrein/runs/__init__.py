"""One process's work on a run, and the policy that it saves."""
