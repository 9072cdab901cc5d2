"""The `ferrule` command."""

from __future__ import annotations

from collections.abc import Sequence

_INTERRUPTED = 130


def main(arguments: Sequence[str] | None = None) -> int:
    try:
        from ferrule.cli.commands import run  # here, since Ctrl-C may come during any import

        return run(arguments)
    except BaseException as error:
        cause: BaseException | None = error
        while cause and not isinstance(cause, KeyboardInterrupt):  # a library may have wrapped it in its own error
            cause = cause.__cause__ or cause.__context__
        if cause is None:
            raise
        return _INTERRUPTED
