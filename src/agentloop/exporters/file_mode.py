"""Another import path for `destination.source_files`."""

from agentloop.exporters.destination import source_files

__all__ = ["source_files"]
