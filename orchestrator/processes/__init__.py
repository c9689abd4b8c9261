"""Starting and supervising the services, and the client of the environment server."""
