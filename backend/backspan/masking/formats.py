"""Finds the secrets that their format gives away: service tokens, passwords in URLs and private keys."""

import functools
import logging
import re
import warnings
from collections.abc import Iterator

TextRange = tuple[int, int]

# detect-secrets lacks these, or has a pattern that finds only their beginning. Each starts with fixed text and
# refuses to start inside a word, which keeps the search quick on any input.
_TOKENS = [
    *(
        rf"{prefix}(?<![\w-]{prefix}){rest}"
        for prefix, rest in (
            ("hf_", "[A-Za-z0-9]{30}"),
            ("api_org_", "[A-Za-z]{30}"),
            ("wandb_v1_", r"\w{30}"),
            ("github_pat_", r"\w{30}"),
            ("sk-", r"(?=[\w-]{0,64}[A-Z0-9])[\w-]{32}"),
            ("AIza", r"[\w-]{35}"),
            ("ya29", r"\.[\w.-]{30,}"),
            ("gsk_", "[A-Za-z0-9]{40}"),
            ("r8_", "[A-Za-z0-9]{36}"),
            ("nvapi-", r"[\w-]{40}"),
            ("dapi", "[0-9a-f]{32}"),
            ("npm_", "[A-Za-z0-9]{36}"),
            ("bsp_", r"[\w-]{43}"),
            ("eyJ", r"[\w-]{8,}\.eyJ[\w-]{8,}\.[\w-]*"),
        )
    ),
    *(rf"{name}[^\n]{{0,80}}?\b(?P<secret>[0-9a-f]{{40}})\b" for name in ("wandb", "WANDB")),
    r"://[^\s:/@'\"]{0,200}:(?!\d*/|\$[A-Z_]+@)(?P<secret>[^\s'\"{}]{1,500}?)@(?![^\s/'\"]{0,500}@)",
    r"://(?P<secret>[\w-]{20,500})@",
    r"[Bb]earer (?=[\w.~+/-]{0,64}\d)(?P<secret>[\w.~+/-]{16,}=*)",
]
_REST_OF_WORD = re.compile(r"[\w-]*")
PRIVATE_KEY = re.compile(r"BEGIN [A-Z0-9 ]{0,20}PRIVATE KEY|PuTTY-User-Key-File-")
# Matches what follows a key's header: base64, mixed with the quotes, escapes and indentation of a string literal.
_KEY_BODY = re.compile(r"[A-Z ]{0,8}-+(?P<body>(?:(?!-END)[\w+/=\s\\\"',:-]){0,16384})")
_KEY_LINE = re.compile(r"(?<!\\)[A-Za-z0-9+/]{20,}=*|(?<!\\)[A-Za-z0-9+/]+=+(?![\w\"'])")


@functools.cache
def _patterns() -> list[re.Pattern[str]]:
    """Return all token patterns. detect-secrets is imported late, because that takes longer than a small report."""
    show_warning = warnings.showwarning
    from detect_secrets.plugins import aws, azure_storage_key, github_token, gitlab_token, pypi_token, sendgrid, slack
    from detect_secrets.plugins.square_oauth import SquareOAuthDetector
    from detect_secrets.plugins.stripe import StripeDetector

    if warnings.showwarning is not show_warning:
        # The import sends all warnings to a logger with no output, which would hide those of a training script.
        logging.captureWarnings(False)

    return [
        *map(re.compile, _TOKENS),
        *aws.AWSKeyDetector.denylist,
        *azure_storage_key.AzureStorageKeyDetector.denylist,
        *github_token.GitHubTokenDetector.denylist,
        *gitlab_token.GitLabTokenDetector.denylist,
        *pypi_token.PypiTokenDetector.denylist,
        *sendgrid.SendGridDetector.denylist,
        *slack.SlackDetector.denylist,
        *SquareOAuthDetector.denylist,
        *StripeDetector.denylist,
    ]


def find_by_form(text: str) -> Iterator[TextRange]:
    for pattern in _patterns():
        position = 0
        while found := pattern.search(text, position):
            span = _secret_in(found)
            position = max(span[1], found.end())
            yield span
    position = 0
    while header := PRIVATE_KEY.search(text, position):
        position = header.end()
        if key := _KEY_BODY.match(text, position):
            position = key.end("body")
            yield from (line.span() for line in _KEY_LINE.finditer(text, *key.span("body")))


def _secret_in(found: re.Match[str]) -> TextRange:
    """Return the span of the secret in a match.

    If the first group is the tail of the match, it is the secret. Any other pattern matches only how the secret begins,
    so the span extends to the end of the word.
    """
    if found.lastindex and found.start(1) > found.start() + 2 and found.end(1) >= found.end() - 1:
        return found.span(1)
    rest = _REST_OF_WORD.match(found.string, found.end())
    return found.start(), rest.end() if rest else found.end()
