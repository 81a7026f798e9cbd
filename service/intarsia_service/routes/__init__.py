"""One module for each resource. The application includes the `router` of every module here."""
