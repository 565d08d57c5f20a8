"""A stateful stand-in for Azure on loopback: sign-in, Resource Manager and the price feed.

Its shapes follow Microsoft's REST specification and recordings. It imports nothing of the backend.
"""
