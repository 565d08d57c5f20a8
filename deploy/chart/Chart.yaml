apiVersion: v2
name: scalebridge
description: The Cluster Autoscaler, with scalebridge as its cloud provider
type: application
version: 0.1.0
appVersion: 0.1.0
