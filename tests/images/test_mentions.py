import pytest

from ramet.images.mentions import MAX_MENTIONED_FILES, find_mentioned_files


@pytest.fixture
def find_names(tmp_path):
    for name in ("shot.png", "my shot.PNG", "docs/größe.jpeg", "notes.txt"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()

    def find_relative_names(text):
        paths = find_mentioned_files(text.replace("DIRECTORY", str(tmp_path)), tmp_path)
        return [str((tmp_path / path).relative_to(tmp_path)) for path in paths]

    return find_relative_names


@pytest.mark.parametrize(
    ("text", "expected_names"),
    [
        ("Look at shot.png.", ["shot.png"]),
        ("@shot.png, `shot.png` and ![a](./shot.png)", ["shot.png"]),
        ("看一下shot.png这个", ["shot.png"]),
        ("first line\r\ndocs/größe.jpeg then shot.png", ["docs/größe.jpeg", "shot.png"]),
        ("'DIRECTORY/my shot.PNG'", ["my shot.PNG"]),
        ("what is DIRECTORY/my\\ shot.PNG ?", ["my shot.PNG"]),
        ("see my shot.PNG", ["my shot.PNG"]),
        ("file://DIRECTORY/my%20shot.PNG", ["my shot.PNG"]),
        ("https://example.test/shot.png other/shot.png screenshot.png shot.png.bak notes.txt", []),
        ("x" * 5000 + ".png a\0b.png", []),
    ],
)
def test_mentioned_paths_are_found(find_names, text, expected_names):
    assert find_names(text) == expected_names


def test_file_listing_mentions_nothing(find_names, tmp_path):
    names = [f"{index}.png" for index in range(MAX_MENTIONED_FILES + 1)]
    for name in names:
        (tmp_path / name).touch()
    assert find_names("\n".join(names[1:])) == names[1:]
    assert find_names("\n".join(names)) == []
