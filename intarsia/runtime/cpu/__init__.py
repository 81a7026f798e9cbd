"""Memory, threads and native code on a CPU."""
