"""The settings of the driver's process on which a function's results may depend."""

import decimal
import logging
import sys
from typing import NamedTuple


class Surroundings(NamedTuple):
    argv: tuple[str, ...]
    path: tuple[str, ...]
    recursion_limit: int
    log_level: int
    precision: int
    rounding: str

    @classmethod
    def here(cls) -> Surroundings:
        decimals, limit = decimal.DefaultContext, sys.getrecursionlimit()
        level = logging.root.level
        return cls(tuple(sys.argv), tuple(sys.path), limit, level, decimals.prec, decimals.rounding)

    def adopt(self) -> None:
        sys.argv = list(self.argv)
        sys.path += [entry for entry in self.path if entry not in sys.path]
        sys.setrecursionlimit(self.recursion_limit)
        logging.basicConfig()
        logging.root.setLevel(self.log_level)
        for context in (decimal.DefaultContext, decimal.getcontext()):
            context.prec, context.rounding = self.precision, self.rounding
