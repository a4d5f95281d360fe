"""A provider's stream under the attempt loop, whatever its protocol.

`states` has the rules of a stream's life, and `relay` acts on them. `asynchronous` and `blocking`
each add a way to wait, and the object that the caller holds.
"""
