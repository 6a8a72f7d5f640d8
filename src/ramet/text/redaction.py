"""Recognises secrets in variables, and removes their values from text that is shown, stored or sent."""

import json
import re
from collections.abc import Container, Iterable, Iterator, Mapping
from typing import Any
from urllib.parse import quote, unquote

from ramet.text.lazy_pattern import compile_lazily

SECRET_VARIABLE_PATTERN = compile_lazily(
    r"""^(?:
        (?!GIT_CONFIG_KEY_\d+$)  # git fails if GIT_CONFIG_COUNT includes a key that was removed.
        (?:.*[\W_])?
        (?:
            (?:API|ACCESS|PRIVATE|SECRET)?KEYS?
            | [A-Z]*(?:TOKEN|SECRETS?|PASSWORDS?|PASSWD|PASSPHRASE)  # Includes run-on names such as PGPASSWORD.
            | PASS | CREDENTIALS?
        )
        \d*(?:[\W_]|$)
        | .*_(?:PWD|AUTH|PAT)$
        | OTEL_.*HEADERS$
        | .*_CUSTOM_HEADERS$
    )""",
    re.IGNORECASE | re.VERBOSE,
)
"""Matches the name of a variable that may hold a secret. `GITHUB_TOKEN` matches, and `MAX_TOKENS` does not."""

_METADATA_NAME_PATTERN = compile_lazily(
    r"(?i)_(?:FILE|PATH|DIR|URL|URI|ENDPOINT|NAME|PREFIX|TYPE|ALGORITHM|TTL|LENGTH)$"
)
"""Matches the name of a variable that describes a secret and does not hold it, such as `TOKEN_URL`."""
_NON_SECRET_VALUE_PATTERN = compile_lazily(
    r"(?i)\d{0,3}|true|false|yes|no|on|off|none|null|\$\{.*\}|\$\(.*\)|(?-i:\$[A-Z_]+)|[~.]*(?:/[\w.-]+)+\.\w+"
)
"""Matches a flag, a reference to another variable, or the path of a file."""
_URL_PASSWORD_PATTERN = compile_lazily(r"(?P<prefix>//[^/:@\s]*:)(?P<password>[^/\s]+)@")
_EMBEDDED_SECRET_PATTERN = compile_lazily(
    r"(?i)//([\w-]{20,})@|[?&; ]\w*(?:password|pwd|token|secret|key|sig)=([^&;\s]{8,})"
)
"""Matches a token in place of a URL's user name, or a secret parameter of a URL or a connection string."""
_TRUNCATION_MARKER_PATTERN = compile_lazily(r"(\n\[… [^\n]* left out …\]\n)")
_MAX_TRUNCATION_MARKERS = 8
_MIN_FRAGMENT_LENGTH = 4
_MIN_SECRET_LENGTH = 8
_MIN_ALPHANUMERIC_SECRET_LENGTH = 6
_IDENTIFIER_PATTERN = compile_lazily(r"[a-z]{1,12}(?:_[a-z]{1,4})?")
"""Matches a word such as the password `postgres`, or the `created_at` of `SORT_KEY`."""


class SecretRedactor:
    """Replaces secrets in their literal, URL-encoded, URL-decoded and escaped forms.

    Each of `secrets` becomes `placeholder`. One that is shorter than `min_substring_length` matches only as a whole
    word, so that a dummy key such as "x" does not corrupt the words that contain it. A secret that `add_variable`
    finds becomes a mark with the variable's name, such as `[redacted:API_KEY]`, which `restore_secrets` can reverse.
    """

    def __init__(
        self,
        secrets: Iterable[str] = (),
        placeholder: str = "[hidden]",
        *,
        min_substring_length: int = _MIN_SECRET_LENGTH,
    ) -> None:
        self._replacements = {form: placeholder for secret in secrets for form in _list_forms(secret.strip())}
        self._whole_word_forms = {form for form in self._replacements if len(form) < min_substring_length}
        self._secrets_by_mark: dict[str, str] = {}

    def add_variable(self, name: str, value: str, *, is_secret: bool = False) -> None:
        """Add the secrets in a variable: its value if `is_secret` or if `name` implies it, and any URL's password."""
        value = value.strip()
        if is_secret or (SECRET_VARIABLE_PATTERN.match(name) and not _METADATA_NAME_PATTERN.search(name)):
            contexts = [(f"{name}{separator}", "") for separator in ("=", '="', "='", ": ", "': '", '": "')]
            for secret in _list_custom_header_secrets(name, value) or _split_secret_lines(value):
                self._add_secret(name, secret, contexts)
        for match in _URL_PASSWORD_PATTERN.finditer(value):
            self._add_secret(f"{name}.password", match["password"], [(match["prefix"], "@")])
        for groups in _EMBEDDED_SECRET_PATTERN.findall(value):
            self._add_secret(f"{name}.token", "".join(groups), [("=", "")])

    def redact(self, text: str) -> str:
        """Replace every secret, and remove the fragments of any that `truncate_middle` has cut."""
        parts = _TRUNCATION_MARKER_PATTERN.split(self._replace_secrets(text), maxsplit=_MAX_TRUNCATION_MARKERS)
        for index in range(1, len(parts), 2):
            for form in self._replacements:
                lengths = range(len(form) - 1, _MIN_FRAGMENT_LENGTH - 1, -1)
                head = next((form[:length] for length in lengths if parts[index - 1].endswith(form[:length])), "")
                tail = next((form[-length:] for length in lengths if parts[index + 1].startswith(form[-length:])), "")
                parts[index - 1] = parts[index - 1].removesuffix(head)
                parts[index + 1] = parts[index + 1].removeprefix(tail)
        return "".join(parts)

    def redact_json(self, value: Any) -> Any:
        """Return a copy of the JSON `value` in which every string is redacted."""
        if isinstance(value, str):
            return self.redact(value)
        if isinstance(value, dict):
            return {self.redact_json(key): self.redact_json(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self.redact_json(item) for item in value]
        return value

    def split_incomplete_secret(self, text: str) -> tuple[str, str]:
        """Split `text` before its longest suffix that more text could extend to a secret. That suffix can be empty."""
        split_index = len(text)
        for form in self._replacements:
            index = text.find(form[0], max(len(text) - len(form) + 1, 0), split_index)
            while index >= 0 and not form.startswith(text[index:]):
                index = text.find(form[0], index + 1, split_index)
            if index >= 0:
                split_index = index
        # The suffix may begin inside a complete secret, which must stay in one piece.
        for form in self._replacements:
            index = text.find(form, max(split_index - len(form) + 1, 0), split_index + len(form) - 1)
            if index >= 0:
                split_index = index
        return text[:split_index], text[split_index:]

    def find_marks(self, text: str) -> list[str]:
        """Return the marks of known secrets that occur in `text`."""
        return [mark for mark in self._secrets_by_mark if mark in text]

    def restore_secrets(self, text: str, original_text: str) -> str:
        """Replace each mark in `text` whose secret occurs in `original_text` with the form that it has there."""
        for mark in self.find_marks(text):
            forms = [form for form in _list_forms(self._secrets_by_mark[mark]) if form in original_text]
            if forms:
                text = text.replace(mark, forms[0])
        return text

    def _replace_secrets(self, text: str) -> str:
        forms = [form for form in self._replacements if form in text]
        if not forms:
            return text
        # A mark matches itself, so that a second pass leaves it intact even if its name contains a secret.
        forms += self.find_marks(text)
        # Longest first: replacing a secret that another one contains would leave the rest of the longer one visible.
        forms.sort(key=len, reverse=True)
        pattern = "|".join(map(self._build_form_pattern, forms))
        return re.sub(pattern, lambda match: self._replacements.get(match[0], match[0]), text)

    def _add_secret(self, name: str, secret: str, contexts: Iterable[tuple[str, str]]) -> None:
        """`contexts` are prefixes and suffixes. A secret that could be an ordinary word is replaced only in them."""
        if _NON_SECRET_VALUE_PATTERN.fullmatch(secret) or secret in self._replacements:
            return
        mark = self._assign_mark(name, secret)
        if _is_distinctive(secret):
            contexts = [("", "")]
        for prefix, suffix in contexts:
            for form in _list_forms(secret):
                self._replacements.setdefault(prefix + form + suffix, prefix + mark + suffix)

    def _assign_mark(self, name: str, secret: str) -> str:
        """Return the mark of `secret`. Further secrets with the same name get a number."""
        mark = f"[redacted:{name}]"
        number = 1
        while self._secrets_by_mark.setdefault(mark, secret) != secret:
            number += 1
            mark = f"[redacted:{name}#{number}]"
        return mark

    def _build_form_pattern(self, form: str) -> str:
        return rf"(?<!\w){re.escape(form)}(?!\w)" if form in self._whole_word_forms else re.escape(form)


def find_secret_values(
    environ: Mapping[str, str],
    name_pattern: re.Pattern[str] = SECRET_VARIABLE_PATTERN,
    secret_names: Container[str] = (),
) -> list[str]:
    """Return the values of the variables that match `name_pattern` or are in `secret_names`, except short ones."""
    values = []
    for name, value in environ.items():
        if name in secret_names or name_pattern.search(name):
            values += [value.strip(), *_list_custom_header_secrets(name, value)]
    return [value for value in values if len(value) >= _MIN_SECRET_LENGTH]


def parse_header_lines(text: str) -> dict[str, str]:
    """Parse one `Name: value` per line, with lower-case names. As in the vendors' SDKs, other lines are ignored."""
    lines = (line.partition(":") for line in text.split("\n"))
    return {name.strip().lower(): value.strip() for name, colon, value in lines if colon}


def list_header_secrets(headers: Mapping[str, str]) -> list[str]:
    """Return the words of the values of `headers` that can be credentials, so not a scheme such as "Bearer"."""
    return [
        word
        for name, value in headers.items()
        for word in value.split()
        if _is_distinctive(word) or (value.endswith(word) and re.search("auth|key|token|secret", name))
    ]


def _list_custom_header_secrets(variable_name: str, value: str) -> list[str]:
    return list_header_secrets(parse_header_lines(value)) if variable_name.endswith("_CUSTOM_HEADERS") else []


def _is_distinctive(secret: str) -> bool:
    """Return whether `secret` is unlikely to occur in unrelated text."""
    if len(secret) >= _MIN_SECRET_LENGTH:
        return not _IDENTIFIER_PATTERN.fullmatch(secret)
    is_alphanumeric_mix = any(map(str.isdigit, secret)) and any(map(str.isalpha, secret))
    return len(secret) >= _MIN_ALPHANUMERIC_SECRET_LENGTH and is_alphanumeric_mix


def _list_forms(secret: str) -> list[str]:
    """Return the distinct spellings of `secret`, starting with the literal one."""
    url_encoded = quote(secret, safe="", errors="replace")
    forms = (secret, unquote(secret), url_encoded, repr(secret)[1:-1], json.dumps(secret)[1:-1])
    return [form for form in dict.fromkeys(forms) if form]


def _split_secret_lines(value: str) -> Iterator[str]:
    """Yield each line of a value such as a private key, because a diff or `cat -n` puts text between the lines."""
    lines = re.split(r"\r?\n|\\n", value)
    if len(lines) == 1 or max(map(len, lines)) < 2 * _MIN_SECRET_LENGTH:
        yield value
        return
    for line in map(str.strip, lines):
        if len(line) >= _MIN_SECRET_LENGTH and not line.startswith("-----"):
            yield line
