import pytest

from stages.inspect.redaction import PathRedactor

KNOWN_PATHS = ["/home/jane doe/a/model.pt", "/home/jane doe/b/model.pt", "/data/db", "mini"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("/home/jane doe/a/model.pt, no-sink", "a/model.pt, no-sink"),
        ("differs from /home/jane doe/b/model.pt", "differs from b/model.pt"),
        ("/home/jane doe/other.pt", "other.pt"),
        ("No such file: '/home/jane doe/i3d.pt'", "No such file: 'i3d.pt'"),
        ("cannot load /home/jane/.cache/x.bin today", "cannot load x.bin today"),
        ("facebook/sam3, 1 / 2, https://example.org/a", "facebook/sam3, 1 / 2, https://example.org/a"),
        ("cannot load /home/jane van doe/.cache/x.bin today", "cannot load x.bin today"),
        ("path:/home/jane/x.bin", "path:x.bin"),
        ("tried [/home/jane/x.bin]", "tried [x.bin]"),
        ("cannot open file:///home/jane/x.bin", "cannot open file://x.bin"),
        ("cannot load /data/db2/jane/x.bin", "cannot load x.bin"),
        ("/data/db/photos/a.jpg is corrupt. Use --db /data/db.", "db/photos/a.jpg is corrupt. Use --db db."),
        ("cannot load /tmp/x.bin. Use facebook/sam3", "cannot load x.bin. Use facebook/sam3"),
    ],
)
def test_paths_are_shortened_and_other_text_is_unchanged(text, expected):
    assert PathRedactor(KNOWN_PATHS).redact_value({"notes": [text, 1]}) == {"notes": [expected, 1]}
