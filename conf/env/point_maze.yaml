# Roll a ball to a goal in a U-shaped maze (continuous; goals; robotics extra).
defaults:
  - _base
  - _self_
id: gymnasium_robotics:PointMaze_UMaze-v3
kwargs: {continuing_task: false}
