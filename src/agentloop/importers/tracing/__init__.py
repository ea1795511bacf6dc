"""Importers for the spans that tracing tools export.

`containers` finds the `Span`s in a file. Model spans become `SpanExchange`s and tool spans become
`Execution`s. `nesting` removes the duplicates, `pairing` matches executions with calls,
`histories` rebuilds what each request sent, and `assembly` gives the requests to the stitcher.
"""
