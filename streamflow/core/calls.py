"""The call of ours that a user's line made. It is one node of the job as that is shown."""

import inspect
from dataclasses import dataclass, field
from itertools import count

from streamflow.core.blame import Site, users_frame


@dataclass(eq=False)
class Call:
    site: Site
    id: int = field(default_factory=count().__next__)
    gives_frames: bool = False

    @classmethod
    def here(cls, operator: str = "") -> Call:
        """The same one for as long as that call runs. By default it is named after its method."""
        user, ours = users_frame(), inspect.currentframe()
        assert ours is not None
        while ours.f_back and ours.f_back is not user:
            ours = ours.f_back
        site = Site(operator or ours.f_code.co_name, user.f_code.co_filename, user.f_lineno)
        call: Call = ours.f_locals.setdefault("the call", cls(site))  # so it ends with the frame
        return call
