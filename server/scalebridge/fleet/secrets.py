"""Keeps known secrets out of logs and errors, even when a cloud or an SDK echoes one."""

import json
from urllib.parse import quote, quote_plus

# Hiding a very short value would mangle ordinary words, and so give the value away.
_SHORTEST = 4


class Secrets:
    def __init__(self) -> None:
        self._forms: list[str] = []

    def add(self, secret: str) -> None:
        if len(secret := secret.strip()) >= _SHORTEST:
            # A variable that is not UTF-8 arrives with lone surrogates.
            raw = secret.encode(errors="replace")
            forms = {secret, quote(raw), quote_plus(raw), json.dumps(secret)[1:-1]}
            self._forms = sorted({*self._forms, *forms, repr(secret)[1:-1]}, key=len, reverse=True)

    def scrub(self, text: str) -> str:
        for form in self._forms:
            text = text.replace(form, "[hidden]")
        return text
