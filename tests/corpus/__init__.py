"""One small kernel for each way that an evaluator can be wrong, with the verdict it must get.

`worker/test_corpus.py` runs them through the server, and `benchmarks/verdicts.py` through a peer.
"""

from . import backward, edges, operation, right, rules, speed, state, wrong

GROUPS = {
    module.__name__.rpartition(".")[2]: module.CASES
    for module in (wrong, right, edges, rules, state, speed, backward, operation)
}
CASES = [case for group in GROUPS.values() for case in group]
