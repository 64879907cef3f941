"""A read-only S3 stand-in on loopback, with S3's delays: `python slow_s3.py DIR PORT`.

Serves DIR as the bucket `bench`. Every request waits 30 ms, and a connection carries
80 MB/s. Signatures are not checked. `GET /stats` returns the request and byte counts.
"""

import asyncio
import bisect
import json
import sys
import time
from email.utils import formatdate
from pathlib import Path
from urllib.parse import parse_qsl, quote, unquote, urlsplit
from xml.sax.saxutils import escape

FIRST_BYTE_SECONDS = 0.030
BYTES_A_SECOND = 80e6
CHUNK = 1 << 20


class Bucket:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.files = {str(p.relative_to(root)): p.stat() for p in root.rglob("*") if p.is_file()}
        self.keys = sorted(self.files)
        self.stats = {"requests": 0, "bytes": 0}

    def etag(self, key: str) -> str:
        return f'"{self.files[key].st_mtime_ns:016x}{self.files[key].st_size:016x}"'

    def listing(self, query: dict[str, str]) -> bytes:
        prefix, delimiter = query.get("prefix", ""), query.get("delimiter", "")
        after = query.get("continuation-token") or query.get("start-after", "")
        limit = min(int(query.get("max-keys", 1000)), 1000)
        encoded = query.get("encoding-type") == "url"
        spell = quote if encoded else escape
        at = max(bisect.bisect_left(self.keys, prefix), bisect.bisect_right(self.keys, after))
        entries: list[str] = []
        last = ""
        while (more := at < len(self.keys) and self.keys[at].startswith(prefix)) and len(entries) < limit:
            key = self.keys[at]
            cut = key.find(delimiter, len(prefix)) if delimiter else -1
            if cut >= 0:
                entries.append(f"<CommonPrefixes><Prefix>{spell(key[: cut + 1])}</Prefix></CommonPrefixes>")
                at = bisect.bisect_left(self.keys, key[: cut + 1] + "\uffff")
            else:
                modified = time.strftime("%Y-%m-%dT%H:%M:%S.000Z", time.gmtime(self.files[key].st_mtime))
                entries.append(
                    f"<Contents><Key>{spell(key)}</Key><LastModified>{modified}</LastModified>"
                    f"<ETag>{escape(self.etag(key), {chr(34): '&quot;'})}</ETag>"
                    f"<Size>{self.files[key].st_size}</Size></Contents>"
                )
                at += 1
            last = self.keys[at - 1]
        return (
            '<?xml version="1.0" encoding="UTF-8"?>'
            '<ListBucketResult xmlns="http://s3.amazonaws.com/doc/2006-03-01/"><Name>bench</Name>'
            f"<Prefix>{spell(prefix)}</Prefix><KeyCount>{len(entries)}</KeyCount><MaxKeys>{limit}</MaxKeys>"
            + ("<EncodingType>url</EncodingType>" if encoded else "")
            + f"<IsTruncated>{str(more).lower()}</IsTruncated>"
            + (f"<NextContinuationToken>{escape(last)}</NextContinuationToken>" if more else "")
            + "".join(entries)
            + "</ListBucketResult>"
        ).encode()

    async def answer(self, method: str, target: str, headers: dict[str, str], out: asyncio.StreamWriter) -> None:
        def head(status: str, length: int, extra: str = "") -> None:
            out.write(f"HTTP/1.1 {status}\r\nContent-Length: {length}\r\n{extra}\r\n".encode())

        def whole(status: str, body: bytes) -> None:
            head(status, len(body))
            out.write(body if method == "GET" else b"")

        url = urlsplit(target)
        if url.path == "/stats":
            return whole("200 OK", json.dumps(self.stats).encode())
        self.stats["requests"] += 1
        await asyncio.sleep(FIRST_BYTE_SECONDS)
        key = unquote(url.path).removeprefix("/bench").removeprefix("/")
        if not key:
            return whole("200 OK", self.listing(dict(parse_qsl(url.query))))
        if key not in self.files:
            return whole("404 Not Found", b"<Error><Code>NoSuchKey</Code></Error>")
        size, etag = self.files[key].st_size, self.etag(key)
        if headers.get("if-match", etag) != etag:
            return whole("412 Precondition Failed", b"<Error><Code>PreconditionFailed</Code></Error>")
        modified = formatdate(self.files[key].st_mtime, usegmt=True)
        extra = f"ETag: {etag}\r\nLast-Modified: {modified}\r\nAccept-Ranges: bytes\r\n"
        if headers.get("if-none-match") == etag:
            return head("304 Not Modified", 0, extra)
        start, end, status = 0, size, "200 OK"
        if "range" in headers:
            first, last = headers["range"].removeprefix("bytes=").split("-")
            start = int(first) if first else max(0, size - int(last))
            end = min(size, int(last) + 1) if first and last else size
            if start >= end:
                return whole("416 Range Not Satisfiable", b"<Error><Code>InvalidRange</Code></Error>")
            status, extra = "206 Partial Content", f"{extra}Content-Range: bytes {start}-{end - 1}/{size}\r\n"
        head(status, end - start, extra)
        if method == "GET":
            await self.send(key, start, end, out)

    async def send(self, key: str, start: int, end: int, out: asyncio.StreamWriter) -> None:
        loop = asyncio.get_running_loop()
        began = loop.time()
        with open(self.root / key, "rb") as file:  # noqa: ASYNC230 (the page cache holds it)
            for at in range(start, end, CHUNK):
                count = min(CHUNK, end - at)
                if (wait := began + (at + count - start) / BYTES_A_SECOND - loop.time()) > 0.001:
                    await asyncio.sleep(wait)
                await loop.sendfile(out.transport, file, at, count)
                self.stats["bytes"] += count

    async def connection(self, incoming: asyncio.StreamReader, out: asyncio.StreamWriter) -> None:
        try:
            while True:
                request, *lines = (await incoming.readuntil(b"\r\n\r\n")).decode().strip().split("\r\n")
                headers = {k.lower(): v.strip() for k, _, v in (line.partition(":") for line in lines)}
                method, target, _ = request.split(" ")
                await self.answer(method, target, headers, out)
                await out.drain()
        except (asyncio.IncompleteReadError, OSError, RuntimeError):
            out.close()  # the client hung up, perhaps in the middle of a body


async def main(root: Path, port: int) -> None:
    server = await asyncio.start_server(Bucket(root).connection, "127.0.0.1", port, backlog=4096)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(main(Path(sys.argv[1]), int(sys.argv[2])))
