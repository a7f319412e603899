"""`briki select` beside plain coffea, from a real XRootD server behind a relay that adds 20 ms to each round trip."""

import asyncio
import os
import socket
import subprocess
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from inputs import Inputs, copies
from selection import COFFEA
from timing import Row, rate, selecting, yardstick

DELAY = 0.020


async def _carry(source: asyncio.StreamReader, target: asyncio.StreamWriter) -> None:
    """Pass on each packet half the delay after it came, without holding up those behind it."""
    waiting: asyncio.Queue[tuple[float, bytes]] = asyncio.Queue()

    async def deliver() -> None:
        while (item := await waiting.get())[1]:
            await asyncio.sleep(item[0] - time.monotonic())
            target.write(item[1])
        target.close()

    delivering = asyncio.create_task(deliver())
    with suppress(ConnectionError):
        while data := await source.read(2**22):
            waiting.put_nowait((time.monotonic() + DELAY / 2, data))
    waiting.put_nowait((0, b""))
    await delivering


async def _relay(listener: socket.socket, port: int) -> None:
    async def connect(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        writer.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        answers, requests = await asyncio.open_connection("127.0.0.1", port, limit=2**22)
        await asyncio.gather(_carry(reader, requests), _carry(answers, writer))

    await (await asyncio.start_server(connect, sock=listener)).serve_forever()


def rows(inputs: Inputs) -> Iterator[Row]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    listener = socket.create_server(("127.0.0.1", 0))
    threading.Thread(target=asyncio.run, args=[_relay(listener, port)], daemon=True).start()
    for region, name, count in (("resolved", "ttbar", 200), ("same-sign", "four-tops", 20)):
        with TemporaryDirectory() as folder:
            Path(folder).chmod(0o777)
            files = copies(inputs.file(name), Path(folder), count, flow=region != "resolved")
            settings = [
                f"xrd.port {port}",
                "xrd.allow host localhost",
                f"all.export {folder}",
                f"all.adminpath {folder}",
            ]
            Path(folder, "server.cfg").write_text("\n".join([*settings, f"all.pidpath {folder}", ""]))
            start = ["xrootd", "-I", "v4", "-c", f"{folder}/server.cfg", *["-R", "nobody"] * (os.geteuid() == 0)]
            with subprocess.Popen(start, cwd=folder, stderr=subprocess.DEVNULL) as server:
                try:
                    time.sleep(1)
                    urls = [f"root://127.0.0.1:{listener.getsockname()[1]}/{file}" for file in files]
                    ours, run = rate(selecting(region), urls[:1], urls, "wall")
                    theirs, other = rate(yardstick(*COFFEA["plain coffea"], region), urls[:1], urls[:3], "wall", 2)
                finally:
                    server.kill()
        assert other.selected * run.read == run.selected * other.read, "the two select different events"
        measured = f"{ours / theirs:.1f} × plain coffea; {ours / 1e3:,.0f},000 events/s"
        yield Row(f"`{region}` over XRootD with 20 ms of delay", "plain coffea", "5", measured)
