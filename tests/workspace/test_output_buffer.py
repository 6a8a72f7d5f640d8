from ramet.text.redaction import SecretRedactor
from ramet.workspace.output_buffer import RETAINED_BYTES, OutputBuffer


def test_buffer_joins_character_split_across_reads():
    buffer = OutputBuffer()
    buffer.append_bytes(b"a\xe5\x8f")
    assert buffer.take_text(100, is_final=False) == "a"
    buffer.append_bytes(b"\x91")
    assert buffer.take_text(100, is_final=False) == "发"


def test_buffer_retains_only_head_and_tail():
    buffer = OutputBuffer()
    for _ in range(100):
        buffer.append_bytes(b"x" * 100_000)
    assert buffer.dropped_bytes == 10_000_000 - 2 * RETAINED_BYTES
    assert buffer.take_text(10, is_final=True) == "xxxxx\n[… about 9,999,990 bytes left out …]\nxxxxx"


def test_buffer_redacts_secret_split_at_any_index():
    data = b"a FAKE-0123-FA b FA"
    for index in range(len(data) + 1):
        buffer = OutputBuffer(SecretRedactor(["FAKE-0123-FA"]))
        buffer.append_bytes(data[:index])
        text = buffer.take_text(100, is_final=False)
        buffer.append_bytes(data[index:])
        assert text + buffer.take_text(100, is_final=True) == "a [hidden] b FA"
