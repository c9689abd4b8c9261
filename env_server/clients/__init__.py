"""The environment server's gRPC clients of the Observer and the Explorer."""
