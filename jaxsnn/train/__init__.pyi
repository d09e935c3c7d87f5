from .audit import Audit as Audit
from .audit import audit_convergence as audit_convergence
from .history_table import read_history as read_history
