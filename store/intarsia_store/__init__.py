"""Everything that outlives a process: SQL, blobs and the broker. SQL holds the truth; a message is only a task id."""
