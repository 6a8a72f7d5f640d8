"""An allowlist of the git settings that cannot execute a program.

A setting is represented as its section header and its line, joined by a newline.
"""

import re

# `re` compiles these patterns on first use.
_SECTION_HEADER_PATTERN = rb'\[[\w.-]+(?: "[^"\\]*")?\]'
_BRANCH_TRACKING_PATTERN = (
    rb'\[branch "[\w./@+-]+"\]\n(?:remote = (?P<remote>[\w-]+)|(?:merge|rebase|vscode-merge-base) = [\w./@+-]+)'
)
_PREFERENCE_PATTERN = (
    rb'(?i)\[user\]\n(?:name|email)\s*=[^"\\]*'
    rb"|(?:\[(?:advice|color)\]\n\w+|\[core\]\n(?:autocrlf|eol|filemode|ignorecase|quotepath|safecrlf)"
    rb"|\[pull\]\n(?:ff|rebase)|\[push\]\n(?:autosetupremote|default|followtags)|\[fetch\]\nprune(?:tags)?"
    rb"|\[rebase\]\n(?:autosquash|autostash|updaterefs)|\[merge\]\n(?:conflictstyle|ff)|\[rerere\]\n(?:autoupdate|enabled)"
    rb"|\[diff\]\n(?:algorithm|colormoved|renames)|\[status\]\n(?:branch|short)|\[commit\]\nverbose"
    rb"|\[(?:branch|tag)\]\nsort|\[log\]\n(?:date|decorate))\s*=[\w :-]*"
)
_INITIAL_SETTING_PATTERN = (
    rb"(?i)\[(?:core|extensions|index)\]\n(?:repositoryformatversion|bare|logallrefupdates|symlinks|precomposeunicode"
    rb"|objectformat|refstorage|sparse|sparsecheckout|sparsecheckoutcone) = \w+"
    rb'|\[remote "[\w-]+"\]\n(?:url|fetch) = (?:[\w./@+*~%-]|:(?!:))+'
)


def get_sensitive_settings(config: bytes, *, include_preferences: bool) -> list[bytes]:
    """Return the settings in `config`, except the branch tracking that `git switch` and `git push -u` write.

    Preferences are the user's name and email address, and options such as `pull.rebase` that name no program or path.
    """
    settings = _parse_settings(config)
    section_headers = {setting.partition(b"\n")[0] for setting in settings}

    def is_sensitive(setting: bytes) -> bool:
        tracking_match = re.fullmatch(_BRANCH_TRACKING_PATTERN, setting)
        if tracking_match:
            remote = tracking_match["remote"]
            # git interprets the name of an undefined remote as a path.
            return bool(remote) and b'[remote "%b"]' % remote not in section_headers
        return include_preferences or not re.fullmatch(_PREFERENCE_PATTERN, setting)

    return list(filter(is_sensitive, settings))


def has_only_safe_settings(config: bytes) -> bool:
    """Return whether `config` has only preferences, and the settings that `git init` and `git clone` write."""
    settings = get_sensitive_settings(config, include_preferences=False)
    return all(re.fullmatch(_INITIAL_SETTING_PATTERN, setting) for setting in settings)


def _parse_settings(config: bytes) -> list[bytes]:
    """Split `config` into settings. Unusual syntax is returned in a form that no allowlist pattern matches."""
    settings = []
    section_header = b""
    for line in map(bytes.strip, config.split(b"\n")):
        if line.endswith(b"\\"):
            # With line continuations, individual lines cannot be classified.
            return [b"\n" + config]
        if line.startswith(b"["):
            section_header = line
            if not re.fullmatch(_SECTION_HEADER_PATTERN, line):
                settings.append(line)
        elif line and not line.startswith((b"#", b";")):
            settings.append(b"%b\n%b" % (section_header, line))
    return settings
