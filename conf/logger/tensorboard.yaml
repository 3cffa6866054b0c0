# TensorBoard event files in the run's directory (tensorboard extra).
_target_: longrein.loggers.TensorBoard
