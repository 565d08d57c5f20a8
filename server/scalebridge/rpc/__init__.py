"""The gRPC side: the only place where the service meets protobuf."""
