"""The inspector's data model: runs as rows, folds and counts, with no drawing code."""
