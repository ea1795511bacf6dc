"""Replacing numbers with stand-ins that keep their order, so counters and bounds still work."""

from decimal import Decimal
from math import isfinite

from agentloop.redaction.cipher import Cipher
from agentloop.redaction.vocabulary import STATUSES

_ID_DIGITS = 10
"""A number this long is an id, so its stand-in keeps its length and not its order."""
_HUNDRED = 100
"""Consecutive numbers within the same hundred stay consecutive."""
_LONGEST_FRACTION = 24


class NumberStandIns:
    def __init__(self, cipher: Cipher) -> None:
        self._cipher = cipher
        self._least_rise = 1 + cipher.below(9, "least rise")

    def whole(self, digits: str) -> str:
        significant = digits.lstrip("0")
        zeros = digits[: len(digits) - len(significant)]
        if not significant:
            return digits
        if len(significant) >= _ID_DIGITS:
            return zeros + self._replace_id(significant)
        number = int(significant)
        return zeros + str(number if number in STATUSES else self._raised(number))

    def decimal(self, text: str) -> str:
        """Return the stand-in for digits with at most one decimal point."""
        whole, point, fraction = text.partition(".")
        return self.whole(whole) + point + self._replace_fraction(fraction, whole)

    def value(self, number: float) -> float:
        """Return the stand-in for a JSON number, which is the same as it would get in text."""
        if isinstance(number, float) and not isfinite(number):
            return number
        changed = Decimal(self.decimal(f"{Decimal(repr(number)).copy_abs():f}"))
        return type(number)(changed.copy_negate() if number < 0 else changed)

    def ceiling(self, number: float) -> float:
        """Return the stand-in for a schema's `maximum`, raising it even if it is a status code."""
        return self._raised(int(number)) if number in STATUSES else self.value(number)

    def _raised(self, number: int) -> int:
        """Raise a number by secret gaps between the hundreds, which hides it and keeps order."""
        raised, low = number + self._least_rise, _HUNDRED
        while low <= number:
            room = low + self._cipher.below(8 * low, f"room {low}")
            raised += room if number >= 10 * low else self._gaps(number, low, 10 * low, room)
            low *= 10
        for status in STATUSES:
            raised += raised >= status
        return raised

    def _gaps(self, number: int, low: int, high: int, room: int) -> int:
        """Return how much of the gap `room`, spread from `low` to `high`, lies below `number`."""
        below = 0
        while high - low > _HUNDRED:
            middle = (low + high) // (2 * _HUNDRED) * _HUNDRED
            share = self._cipher.below(room + 1, f"gap {low} {high}")
            if number < middle:
                high, room = middle, share
            else:
                low, room, below = middle, room - share, below + share
        return below

    def _replace_id(self, digits: str) -> str:
        """Return the stand-in for a long id. A leading 1 is kept, since it marks a Unix time."""
        head, first = digits[:-2], "1" if digits[0] == "1" else "23456789"
        changed = self._cipher.permute(head, [first, *["0123456789"] * (len(head) - 1)])
        return f"{changed}{(int(digits[-2:]) + self._cipher.below(_HUNDRED, head)) % _HUNDRED:02}"

    def _replace_fraction(self, digits: str, whole: str) -> str:
        """Rotate a fraction by a secret step. Trailing zeros stay, so 0.5 still equals 0.50."""
        significant = digits.rstrip("0")
        size = len(significant)
        if not size:
            return digits
        if size > _LONGEST_FRACTION:
            return self._cipher.scramble(digits)
        choices = 9 * 10 ** (size - 1)
        rank = int(significant[:-1] or 0) * 9 + int(significant[-1]) - 1
        turn = 1 + self._cipher.below(choices - 1, f"fraction {whole} {size}")
        head, last = divmod((rank + turn) % choices, 9)
        return f"{head * 10 + last + 1:0{size}}{digits[size:]}"
