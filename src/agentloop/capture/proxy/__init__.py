"""The local HTTP proxy that a recorded program's requests pass through.

A request reaches it in one of two ways. The program may use it as its HTTPS proxy, and then we
decrypt the connections to model hosts and tunnel the others. Or a base-URL variable leads here.
"""
