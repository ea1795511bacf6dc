"""Importers for the spans that tracing tools export.

Each tool's file is read into `Span`s. Model spans become `Exchange`s and tool spans `Execution`s,
`nesting` and `pairing` deduplicate and match them, and `assembly` builds runs from them.
"""
