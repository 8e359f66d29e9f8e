"""`om.profile`, and what a program does when it finds itself run by `opsmith profile`."""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .collection.attachment import Attachment
    from .results import Results

_VARIABLE = "_OPSMITH_COLLECTION"  # importing it from session.py would slow every start


def _attach(folder: Path) -> Attachment:
    from .collection.attachment import Attachment

    return Attachment(folder)


class profile:  # noqa: N801 - it is used as a function is
    """Profiles the operators that run inside a `with` block. Print it afterwards for the advice.

    Each keyword is a flag of `opsmith profile`, with underscores for its hyphens. For example,
    `kernel_name="soft"` chooses operators by a prefix, and `launch_count=10` takes ten launches.
    """

    __module__ = "opsmith"

    def __init__(
        self,
        *,
        output: str | os.PathLike[str] | None = None,
        kernel_name: str | Sequence[str] | None = None,
        launch_count: int | None = None,
        launch_skip_before_match: int | None = None,
        aic_metrics: str | Sequence[str] | None = None,
        warm_up: int | None = None,
        replay_mode: str | None = None,
        mstx: bool | None = None,
        mstx_include: str | Sequence[str] | None = None,
        core_id: str | Sequence[int] | None = None,
        dump: bool | None = None,
    ) -> None:
        given = {name: value for name, value in locals().items() if name != "self"}
        from .collection.options import read_options

        self._options = read_options(given, is_command=False)
        if self._options.replay_mode == "application":
            raise ValueError("om.profile cannot run the program again; use `opsmith profile`")
        self._results: Results | None = None

    def __enter__(self) -> profile:
        from .. import _native
        from .collection.session import Session, make_root, passes_for
        from .simulation.choice import chosen_cpu

        if Path(os.environ.get(_VARIABLE) or os.devnull, "session").exists():
            raise RuntimeError("om.profile: this program is already being profiled")
        _native.finish_streams(False)
        cpu = chosen_cpu(self._options)
        self._root = make_root(self._options.output)
        self._session = Session(self._root, self._options, sum(passes_for(self._options)), cpu)
        self._attachment = _attach(self._session.folder)
        os.environ[_VARIABLE] = str(self._session.folder)
        return self

    def __exit__(self, *_: object) -> None:
        from .results import finish

        del os.environ[_VARIABLE]
        try:
            self._attachment.detach()
        finally:
            self._session.close()
        del self._attachment, self._session
        self._results = finish(self._root)

    @property
    def _finished(self) -> Results:
        if self._results is None:
            raise RuntimeError("om.profile has results only once its `with` block has ended")
        return self._results

    @property
    def path(self) -> Path | None:
        """The `OPPROF_` folder, or None if no launch was collected."""
        return self._finished.root if self._finished.launches else None

    @property
    def launches(self) -> list[dict[str, Any]]:
        """What each launch's profile.json holds."""
        return self._finished.launches

    def __repr__(self) -> str:
        from .console import summary

        return (
            "<om.profile, without results yet>" if self._results is None else summary(self._results)
        )

    def _repr_html_(self) -> str | None:
        from .page import inline

        return inline(self._results.launches) if self._results and self.launches else None


if os.environ.get(_VARIABLE):
    with suppress(OSError):  # the collection may be over
        _attach(Path(os.environ[_VARIABLE]))
