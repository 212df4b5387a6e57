"""What a fit amounts to: held-out accuracy, its facts for people and scripts, and an HTML page."""

from convexmtl.report.accuracy import Holdout, hold_out
from convexmtl.report.facts import summarise
from convexmtl.report.holes_page import completion_page
from convexmtl.report.page import render_report, write_report

__all__ = ["Holdout", "completion_page", "hold_out", "render_report", "summarise", "write_report"]
