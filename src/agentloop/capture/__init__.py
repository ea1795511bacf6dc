"""Records live runs: the recorder, its request hooks, and the proxy and SDK wrapper feeding it."""
