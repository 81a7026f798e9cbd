"""The queue of tasks: leases, routing to workers, and recovery."""
