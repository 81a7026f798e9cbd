"""The bodies of the HTTP API, shared by the service and the client: one module an area. Times are in microseconds."""
