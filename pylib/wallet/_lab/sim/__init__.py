"""`wallet simulate`: what goes into the simulator of sim/, and how its answer is shown."""
