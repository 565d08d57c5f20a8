"""The contract suite. It tests any externalgrpc server, and demands none of our own extras.

`scalebridge.conformance.suite.BackendSuite` is public; the rest is reached through
`scalebridge conformance`.
"""
