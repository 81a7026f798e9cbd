"""The HTTP API. Routes are thin: they check a request and pass it to the store."""
