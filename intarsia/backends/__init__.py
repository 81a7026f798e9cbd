"""What can run a partition, and how each is found."""
