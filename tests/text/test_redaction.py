import pytest

from ramet.text.dotenv import parse_dotenv
from ramet.text.redaction import SECRET_VARIABLE_PATTERN, SecretRedactor, find_secret_values
from ramet.text.truncation import truncate_middle


@pytest.mark.parametrize(
    ("secrets", "text", "expected_text"),
    [
        ([" sk-12345678\n"], "key=sk-12345678&", "key=*&"),
        (["12345678", "12345678-abcd"], "12345678-abcd 12345678", "* *"),
        (["pass%40word"], "pass%40word pass@word", "* *"),
        (["back\\slash"], repr("back\\slash"), "'*'"),
        (["x", "", " "], "max x, example", "max *, example"),
        (["p@ss!"], "user:p@ss!@host", "user:*@host"),
    ],
    ids=["stripped", "overlapping", "url-encoded", "repr", "short", "short with punctuation"],
)
def test_redactor_replaces_each_form_of_a_secret(secrets, text, expected_text):
    assert SecretRedactor(secrets, "*").redact(text) == expected_text


def test_min_substring_length_lets_short_secrets_match_inside_words():
    assert SecretRedactor(["abcd"], min_substring_length=4).redact("%3Dabcd") == "%3D[hidden]"


def test_find_secret_values_selects_long_values_of_secret_variables():
    environ = {
        "my_api_key": " first-secret ",
        "OTEL_EXPORTER_OTLP_HEADERS": "second-secret",
        "DUMMY_TOKEN": "none",
        "GIT_CONFIG_KEY_0": "user.email",
        "PATH": "/usr/local/bin",
    }
    assert find_secret_values(environ) == ["first-secret", "second-secret"]


@pytest.mark.parametrize("name", ["GH_TOKEN", "PGPASSWORD", "MYSQL_PWD", "DB_PASS", "apikey", "AWS_SECRET_ACCESS_KEY"])
def test_secret_variable_pattern_matches_whole_words(name):
    assert SECRET_VARIABLE_PATTERN.match(name)


@pytest.mark.parametrize("name", ["MAX_TOKENS", "TOKENIZERS_PARALLELISM", "KEYCLOAK_URL", "PWD", "BYPASS", "MONKEY"])
def test_secret_variable_pattern_ignores_parts_of_words(name):
    assert not SECRET_VARIABLE_PATTERN.match(name)


def test_ordinary_word_is_redacted_only_where_it_is_the_secret():
    redactor = SecretRedactor()
    redactor.add_variable("DB_PASSWORD", "postgres")
    redactor.add_variable("URL", "postgres://app:pw@db")
    expected = "postgres://app:[redacted:URL.password]@db DB_PASSWORD=[redacted:DB_PASSWORD] pw"
    assert redactor.redact("postgres://app:pw@db DB_PASSWORD=postgres pw") == expected


def test_multiline_dotenv_secret_is_redacted_in_a_diff():
    redactor = SecretRedactor()
    for name, value in parse_dotenv('export KEY="-----BEGIN\r\nFAKE0123456789abcdef\r\n-----END" # comment\r\n'):
        redactor.add_variable(name, value)
    assert redactor.redact("+FAKE0123456789abcdef\n+-----END") == "+[redacted:KEY]\n+-----END"


def test_stray_quote_does_not_hide_later_dotenv_entries():
    assert dict(parse_dotenv('# size: "big\nKEY=value\nNAME="a"\n'))["KEY"] == "value"


def test_fragments_of_a_truncated_secret_are_removed():
    secret = "FAKE-0123456789-FAKE"
    assert "FAKE" not in SecretRedactor([secret]).redact(truncate_middle(f"a {secret} {secret} b", 20))
