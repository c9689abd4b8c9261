"""The gRPC streams between the processes: addresses, TLS, clients and servers."""
