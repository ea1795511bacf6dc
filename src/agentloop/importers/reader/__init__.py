"""Code that all importers share: parsing, finding and joining lists, and building runs.

A format's file declares its shapes and converts them. `format.py` and `lists.py` plug it in.
"""
