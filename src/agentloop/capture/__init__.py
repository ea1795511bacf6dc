"""Recording live runs: the one recorder, its hooks, and the proxy and the wrapper that feed it."""
