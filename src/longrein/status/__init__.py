"""Finding out the state of runs, and cancelling them. Nothing heavy is imported, so `longrein status` is quick."""
