"""Has OpenSSL verify the token that Trawl signs with a new service-account key: `TRAWL=BINARY python check_gcs.py`."""

import base64
import json
import os
import subprocess
import tempfile
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

EMAIL = "reader@project.example"
LISTING = b"<ListBucketResult><Contents><Key>t/a</Key><Size>7</Size></Contents></ListBucketResult>"
tokens: list[str] = []


class Bucket(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        tokens.append(self.headers.get("Authorization", "").removeprefix("Bearer "))
        self.send_response_only(200)
        self.end_headers()
        self.wfile.write(LISTING)


def decoded(part: str) -> bytes:
    return base64.urlsafe_b64decode(part + "==")


def check(folder: Path, endpoint: str) -> None:
    pem, key, signature = folder / "key.pem", folder / "key.json", folder / "signature"
    subprocess.run(["openssl", "genpkey", "-algorithm", "RSA", "-out", pem], check=True, capture_output=True)
    fields = {"type": "service_account", "private_key_id": "1", "private_key": pem.read_text(), "client_email": EMAIL}
    key.write_text(json.dumps(fields, indent=2))
    for option, env in (
        ("", {"GOOGLE_APPLICATION_CREDENTIALS": str(key)}),
        (f", 'gcs.service-account-key' => '${{file:{key}}}'", {}),
        (f", 'gcs.service-account-key' => '{key.read_text()}'", {}),
    ):
        sql = f"select size from list_files('gs://bucket/t/', 'gcs.endpoint' => '{endpoint}'{option})"
        env |= {"HOME": str(folder), "RUST_LOG": "trace"}
        done = subprocess.run([os.environ["TRAWL"], sql], env=env, capture_output=True, text=True, check=False)
        assert done.stdout == "size\n7\n", done
        signed, proof = tokens.pop().rsplit(".", 1)
        assert proof not in done.stderr and pem.read_text().splitlines()[2] not in done.stderr, "a secret was shown"
        claims = json.loads(decoded(signed.split(".")[1]))
        assert claims["iss"] == claims["sub"] == EMAIL, claims
        signature.write_bytes(decoded(proof))
        verify = ["openssl", "dgst", "-sha256", "-prverify", str(pem), "-signature", str(signature)]
        subprocess.run(verify, input=signed.encode(), check=True, capture_output=True)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, HTTPServer(("127.0.0.1", 0), Bucket) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        check(Path(folder), f"http://127.0.0.1:{server.server_port}")
        server.shutdown()
    print("GCS: a service account's key signs a valid token, from a variable, a reference or the option itself")


if __name__ == "__main__":
    main()
