import pytest

from ramet.errors import SettingsError
from ramet.providers.local.model_sources import (
    GgufFile,
    HubRepository,
    SafetensorsDirectory,
    get_cache_path,
    parse_model_source,
)


@pytest.mark.parametrize(
    ("model", "expected_selector"),
    [
        ("o/m", ""),
        ("o/m/", ""),
        ("o/m:Q8_0", "Q8_0"),
        ("o/m/sub/f.gguf", "sub/f.gguf"),
        ("hf.co/o/m:q4_0", "q4_0"),
        ("https://huggingface.co/o/m/blob/main/f.gguf", "f.gguf"),
    ],
)
def test_repository_name_is_parsed_with_selector(model, expected_selector):
    assert parse_model_source(model) == HubRepository("o/m", expected_selector)


def test_existing_directory_takes_precedence_over_repository(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "o/m").mkdir(parents=True)
    assert parse_model_source("o/m") == SafetensorsDirectory(str(tmp_path / "o/m"))


def test_any_shard_resolves_to_first_shard(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "m-00002-of-00003.GGUF").touch()
    assert parse_model_source("m-00002-of-00003.GGUF") == GgufFile(str(tmp_path / "m-00001-of-00003.GGUF"))


@pytest.mark.parametrize(
    "model",
    ["", "missing", "./missing/m", "../missing", "/missing/m", "~/missing/m", "missing/m.gguf", "x" * 999],
    ids=lambda model: model[:20],
)
def test_missing_path_is_not_treated_as_repository(model):
    with pytest.raises(SettingsError, match=r"no model file or directory|Cannot read"):
        parse_model_source(model)


def test_cache_path_stays_in_models_directory_when_selector_has_parent_references(tmp_path):
    assert get_cache_path(HubRepository("o/m", "../../f.gguf"), tmp_path).parent == tmp_path
