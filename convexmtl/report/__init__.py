"""What a fit amounts to: held-out accuracy, a summary for people and scripts, and an HTML page."""

from convexmtl.report.holdout import Holdout, hold_out
from convexmtl.report.page import render_report, write_report
from convexmtl.report.summary import summarise

__all__ = ["Holdout", "hold_out", "render_report", "summarise", "write_report"]
