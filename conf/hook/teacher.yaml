# Store a saved policy's action in place of the one taken; set hook.teacher.run.
teacher:
  _target_: longrein.hooks.Teacher
  run: ???
