"""What state runs are in. Nothing heavy is imported here, so that `longrein status` is quick."""
