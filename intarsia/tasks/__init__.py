"""A job is a tuner's work, cut into short tasks that any worker can do."""
