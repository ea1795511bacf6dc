"""Verdicts as one page that needs no server, with every message of every run inside it.

Python writes the verdicts as plain markup (`templates/`) and packs each run's messages
(`packing.py`). The page's script (`script/`) unpacks and draws a run when it is opened.
"""

from agentloop.report.html.page import report
from agentloop.report.html.transcript import examine

__all__ = ["examine", "report"]
