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
            forms = {secret, quote(secret), quote_plus(secret), json.dumps(secret)[1:-1]}
            self._forms = sorted({*self._forms, *forms, repr(secret)[1:-1]}, key=len, reverse=True)

    def scrub(self, text: str) -> str:
        for form in self._forms:
            text = text.replace(form, "[hidden]")
        return text
