"""The standard workload over one socket, from a client in another process."""

import argparse
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import msgpack
import workload
import yaml

HERE = Path(__file__).parent
RUNS = 11


def measure(path, callers, seconds, prompts):
    def frame(op, id, **fields):
        body = pack({"op": op, "id": id, **fields})
        return len(body).to_bytes(4) + body

    def request(id):
        started[id] = time.perf_counter()
        return frame("request", id, session=f"s{id}", prompt={"text": next(prompts)})

    def answers():
        buffer.extend(link.recv(2**16))
        while len(buffer) >= 4 and len(buffer) >= (end := 4 + int.from_bytes(buffer[:4])):
            answer = msgpack.unpackb(buffer[4:end])
            del buffer[:end]
            assert answer["op"] == "result", answer
            yield answer["id"], answer["value"]

    pack = msgpack.Packer().pack
    started, latencies, buffer = {}, [], bytearray()
    usage = {"input_tokens": 200, "output_tokens": 20}
    settles = [frame("settle", id, usage=usage) for id in range(callers)]
    with socket.socket(socket.AF_UNIX) as link:
        link.connect(str(path))
        opens = [
            frame("open", n, session=f"s{n}", user=f"user{n % workload.USERS}")
            for n in range(callers)
        ]
        for opening in [frame("hello", -1, version=1), *opens]:
            link.sendall(opening)
            while not list(answers()):
                pass
        link.sendall(b"".join(map(request, range(callers))))
        began = time.perf_counter()
        while (now := time.perf_counter()) < began + seconds:
            frames = []
            for id, attempt in answers():
                if attempt:
                    frames.append(settles[id])
                else:
                    latencies.append(time.perf_counter() - started[id])
                    frames.append(request(id))
            link.sendall(b"".join(frames))
    return len(latencies) / (now - began), sorted(latencies)[len(latencies) // 2] * 1000


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--prompts", default=HERE / "prompts.jsonl")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=HERE) as disk, tempfile.TemporaryDirectory() as short:
        (Path(disk) / "governor.yml").write_text(yaml.safe_dump(workload.config()))
        command = [sys.executable, "-m", "llm_governor.cli", "serve", "--socket", f"{short}/s"]
        with subprocess.Popen(command, cwd=disk, stdout=subprocess.PIPE) as sidecar:
            sidecar.stdout.readline()
            try:
                for callers in (1, 256):
                    runs = sorted(
                        measure(f"{short}/s", callers, 2, workload.prompts(options.prompts))
                        for _ in range(RUNS)
                    )
                    rate, median = runs[RUNS // 2]
                    print(
                        f"{callers:>4} in flight: {rate:>6,.0f} requests a second"
                        f" ({runs[0][0]:,.0f} to {runs[-1][0]:,.0f}), median {median:.2f} ms"
                    )
            finally:
                sidecar.terminate()


if __name__ == "__main__":
    main()
