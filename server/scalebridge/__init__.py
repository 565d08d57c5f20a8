"""An external gRPC cloud provider for the Kubernetes Cluster Autoscaler."""
