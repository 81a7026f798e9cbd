"""Runs functions in a child process, under limits on time and memory."""
