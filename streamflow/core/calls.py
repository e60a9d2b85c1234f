"""The call of ours that a user's line made. It is one node of the job as that is shown."""

import inspect
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import count

from streamflow.core.blame import Site, users_frame


@dataclass(eq=False)
class Call:
    site: Site
    offset: int  # in the caller's bytecode, since a line may have several
    id: int = field(default_factory=count().__next__)
    gives_frames: bool = False

    @classmethod
    def here(cls, parents: Iterable["Call"] = (), operator: str = "") -> "Call":
        """One of `parents`, if it is still that call which is making nodes."""
        user, ours = users_frame(), inspect.currentframe()
        while ours and ours.f_back is not user:
            ours = ours.f_back
        operator = operator or (ours.f_code.co_name if ours else "")
        site = Site(operator, user.f_code.co_filename, user.f_lineno)
        same = (p for p in parents if (p.site.place, p.offset) == (site.place, user.f_lasti))
        return next(same, None) or cls(site, user.f_lasti)
