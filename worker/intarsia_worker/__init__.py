"""A Celery worker for one device, and the child process in which it touches the user's graph."""
