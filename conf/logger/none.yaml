# Only the run's own files.
_target_: longrein.loggers.Logger
