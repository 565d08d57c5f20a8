"""Amazon EC2 Auto Scaling groups."""

from scalebridge_aws.backend import AwsBackend

__all__ = ["AwsBackend"]
