import asyncio
import os

from ramet.cli.background_writer import BackgroundWriter


async def test_writer_loses_no_data_when_non_blocking_pipe_is_full():
    read_fd, write_fd = os.pipe()
    os.set_blocking(write_fd, False)
    line = "x" * 5_000_000
    writer = BackgroundWriter(write_fd)
    writer.write_line(line)
    with os.fdopen(read_fd) as reader:
        read_task = asyncio.create_task(asyncio.to_thread(reader.read))
        await writer.close()
        os.close(write_fd)
        assert await read_task == f"{line}\n"
