"""The one error that the command line shows without a traceback."""


class UserError(Exception):
    """Something the user can mend. The message is one line and names the key or file."""


def require(holds: bool, key: str, rule: str, value: object) -> None:
    if not holds:
        raise UserError(f"{key} must be {rule}, not {value!r}")
