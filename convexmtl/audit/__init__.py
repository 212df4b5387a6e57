"""Ground truth for people who write their own solver."""

from convexmtl.audit.catalogue import Case as Case
from convexmtl.audit.catalogue import cases as cases
from convexmtl.audit.exchange import export_suite as export_suite
from convexmtl.audit.exchange import read_case as read_case
from convexmtl.audit.exchange import read_weights as read_weights
from convexmtl.audit.exchange import write_case as write_case
from convexmtl.audit.suite import SuiteResult as SuiteResult
from convexmtl.audit.suite import run_suite as run_suite
from convexmtl.audit.verdict import Verdict as Verdict
from convexmtl.audit.verdict import judge as judge
