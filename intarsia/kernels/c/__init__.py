"""Generated C: vectorised through the compiler, and cut into tasks for a team of threads."""
