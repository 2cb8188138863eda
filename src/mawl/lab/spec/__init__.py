"""A lab's files, and the plan of runs that they ask for."""
