"""Lines from TCP: as a client that reconnects, or as a server for many clients.

Both read bare non-blocking sockets. A stream or transport would hold bytes in a buffer of its
own, which a stop would lose.
"""

import asyncio
import socket
from typing import Any

import anyio

from streamflow.core import backoff
from streamflow.core.blocks import Rejection
from streamflow.core.lanes import run_in_thread
from streamflow.core.lines import LineCutter
from streamflow.engine.contracts import Receiver
from streamflow.engine.intake import Intake

_FIRST_READ_BYTES = 4096
_MAX_READ_BYTES = 256 * 1024
_BYTES_AT_STOP = 16 * 1024 * 1024  # more than both ends buffer; a sender that goes on is cut off
_CONNECT_SECONDS = 10
_LAST_RETRY_SECONDS = 2.0
_BACKLOG = 1024


class _Connection:
    def __init__(self, sock: socket.socket, peer: str, limit: int, intake: Intake[str]) -> None:
        sock.setblocking(False)
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        self._socket = sock
        self._intake = intake
        self._lines = LineCutter(peer, limit)
        self._read_size = _FIRST_READ_BYTES
        self.is_open = True
        self.bytes_read = 0

    async def read_to_end(self) -> None:
        while self.is_open:
            await anyio.wait_readable(self._socket)
            await self._read()

    async def read_available(self) -> None:
        limit = self.bytes_read + _BYTES_AT_STOP
        while self.is_open and self.bytes_read < limit and await self._read():
            pass

    def close(self, reason: str = "was cut off by the job's stop") -> None:
        for rejection in self._lines.reject_unfinished(reason):
            self._intake.reject(rejection.record, rejection.reason)
        self._socket.close()
        self.is_open = False

    async def _read(self) -> bool:
        room = await self._intake.room()  # first, or every client could overshoot it by one read
        fitting = max(_FIRST_READ_BYTES, room * self.bytes_read // self._lines.line)
        try:
            data = self._socket.recv(min(self._read_size, fitting))
        except BlockingIOError:
            return False
        except OSError as error:
            self.close(f"was cut off: {error}")
            return False
        if data:
            self.bytes_read += len(data)
            self._read_size = min(2 * self._read_size, _MAX_READ_BYTES)
            blocks = self._lines.feed(data)
            if Rejection in map(type, blocks):  # sorting out bad lines is slow, and is on the loop
                self._read_size = _FIRST_READ_BYTES
            await self._intake.push_blocks(blocks)
        else:
            last_line = self._lines.finish()
            self.close()
            await self._intake.push_blocks(last_line)
        return True


class _SocketReceiver(Receiver[str]):
    restarts_on = ()  # it rides out what the network does, so any other error is for good

    def __init__(self, host: str, port: int, max_line_bytes: int) -> None:
        self._host = host
        self._port = port
        self.origin = f"{host}:{port}"
        self._max_line_bytes = max_line_bytes
        self._connections: dict[_Connection, None] = {}  # they outlive `receive`, for a last read

    async def receive_available(self, intake: Intake[str]) -> None:
        for connection in self._connections:
            await connection.read_available()
            connection.close()

    async def close(self) -> None:
        while self._connections:
            self._connections.popitem()[0].close()

    def _adopt(self, sock: socket.socket, peer: Any, intake: Intake[str]) -> _Connection:
        connection = _Connection(sock, f"{peer[0]}:{peer[1]}", self._max_line_bytes, intake)
        self._connections[connection] = None
        return connection

    async def _serve(self, connection: _Connection) -> None:
        await connection.read_to_end()
        del self._connections[connection]


async def _addresses(host: str, port: int) -> list[Any]:
    return await run_in_thread(socket.getaddrinfo, host, port, 0, socket.SOCK_STREAM)


async def listen(host: str, port: int) -> socket.socket:
    # For a name such as "localhost", IPv4 is what most clients try.
    family, *_, address = min(await _addresses(host, port), key=lambda a: a[0] != socket.AF_INET)
    listener = socket.create_server(address, family=family, backlog=_BACKLOG)
    listener.setblocking(False)
    return listener


class SocketClient(_SocketReceiver):
    async def receive(self, intake: Intake[str]) -> None:
        delays = backoff.delays(_LAST_RETRY_SECONDS)
        while True:
            try:
                sock = await self._connect()
            except OSError as error:
                where = f"{self._host}:{self._port}"
                intake.report(ConnectionError(f"cannot connect to {where}, will retry: {error}"))
            else:
                intake.report(None)
                connection = self._adopt(sock, (self._host, self._port), intake)
                await self._serve(connection)
                if connection.bytes_read:
                    delays = backoff.delays(_LAST_RETRY_SECONDS)
            await intake.sleep(next(delays))

    async def _connect(self) -> socket.socket:
        *others, last = await _addresses(self._host, self._port)
        for address in others:
            try:
                return await _connect_to(address)
            except OSError:
                continue
        return await _connect_to(last)


async def _connect_to(address: Any) -> socket.socket:
    sock = socket.socket(*address[:3])
    try:
        sock.setblocking(False)
        with anyio.fail_after(_CONNECT_SECONDS):
            await asyncio.get_running_loop().sock_connect(sock, address[4])
    except BaseException:
        sock.close()
        raise
    return sock


class SocketServer(_SocketReceiver):
    def __init__(self, host: str, port: int, max_line_bytes: int, max_connections: int) -> None:
        super().__init__(host, port, max_line_bytes)
        self._max_connections = max_connections
        self.bound_port = port

    async def open(self) -> None:
        self._listener = await listen(self._host, self._port)
        self.bound_port = self._listener.getsockname()[1]

    async def receive(self, intake: Intake[str]) -> None:
        places = anyio.Semaphore(self._max_connections)

        async def serve(connection: _Connection) -> None:
            await self._serve(connection)
            places.release()

        async with anyio.create_task_group() as clients:
            while True:
                await places.acquire()
                clients.start_soon(serve, await self._accept(intake))

    async def receive_available(self, intake: Intake[str]) -> None:
        await super().receive_available(intake)
        for _ in range(_BACKLOG):  # these have connected, and may have sent and gone
            try:
                connection = self._adopt(*self._listener.accept(), intake)
            except OSError:
                break
            await connection.read_available()
            connection.close()

    async def close(self) -> None:
        self._listener.close()
        await super().close()

    async def _accept(self, intake: Intake[str]) -> _Connection:
        while True:
            await anyio.wait_readable(self._listener)
            try:
                accepted = self._listener.accept()
            except BlockingIOError, ConnectionAbortedError:
                continue
            except OSError as error:  # such as too many open files
                intake.report(error)
                await intake.sleep(backoff.FIRST_SECONDS)
            else:
                intake.report(None)
                return self._adopt(*accepted, intake)
