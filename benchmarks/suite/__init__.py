"""Seeded tasks that check their own outcome. Each is a function from a random generator to a `Task`.

`oncall` makes about six 10,000-token windows of history, and each of the others about two.
"""

from benchmarks.suite.contracts import contracts
from benchmarks.suite.debug import debug
from benchmarks.suite.event import event
from benchmarks.suite.ledger import ledger
from benchmarks.suite.migrate import migrate
from benchmarks.suite.oncall import oncall
from benchmarks.suite.support import support

TASKS = [contracts, ledger, migrate, event, debug, support, oncall]
