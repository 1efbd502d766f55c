"""`repsnet serve` beside the same predictor in fp32 behind plain FastAPI, one request at a time."""

import argparse
import io
import multiprocessing
import os
import socket
import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from statistics import quantiles

import httpx
import psutil
import uvicorn
from fastapi import FastAPI, UploadFile
from load import serving
from PIL import Image
from runs import table
from timing import medians, memory

import repsnet
from repsnet.data.dataset import Dataset
from repsnet.inference.metadata import open_model

CLIENTS, QUESTIONS = 16, 10

Upload = list[tuple[str, tuple[str, bytes]]]


def plain_server(model: str, listener: socket.socket) -> None:
    predictor = repsnet.load(model, ["decoding.half_weights=false"])
    app, turn = FastAPI(), threading.Lock()

    @app.post("/v1/answer")
    def answer(image: list[UploadFile]) -> repsnet.Reply:
        with turn:
            return predictor.answer([Image.open(one.file) for one in image])

    uvicorn.Server(uvicorn.Config(app, log_level="error")).run([listener])


@contextmanager
def plainly_serving(model: str) -> Iterator[tuple[str, psutil.Process]]:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        spawn = multiprocessing.get_context("spawn")
        server = spawn.Process(target=plain_server, args=(model, listener))
        server.start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}", psutil.Process(server.pid)
        finally:
            server.terminate()


def uploads(dataset: Dataset, count: int) -> list[Upload]:
    def png(sha256: str) -> bytes:
        dataset.image(sha256).save(file := io.BytesIO(), "PNG")
        return file.getvalue()

    return [
        [("image", ("view.png", png(image.sha256))) for image in case.study.images]
        for case in dataset.cases("validation", stop=count)
    ]


def ask(http: httpx.Client, study: Upload, questions: Sequence[str] = ()) -> tuple[float, list]:
    start = time.perf_counter()
    reply = http.post("/v1/answer", files=study, data={"question": list(questions)})
    answers = [one["answer"] for one in reply.raise_for_status().json()["answers"]]
    return time.perf_counter() - start, answers


class Load:
    def __init__(self, url: str, server: psutil.Process, studies: list[Upload]) -> None:
        self.http = httpx.Client(base_url=url, timeout=600, trust_env=False)
        self._server, self._studies = server, studies
        self.latencies: list[list[float]] = []
        self.answers: list[list[str]] = []
        self.peak = 0

    def __call__(self) -> None:
        done = []
        with ThreadPoolExecutor(CLIENTS) as clients:
            for result in clients.map(lambda study: ask(self.http, study), self._studies):
                done.append(result)
                if len(done) % CLIENTS == 1:  # reading it takes long enough to slow the server
                    self.peak = max(self.peak, memory(self._server))
        self.latencies.append([seconds for seconds, _ in done])
        self.answers = [answers for _, answers in done]

    @property
    def p95(self) -> float:
        return quantiles((one for after in self.latencies[1:] for one in after), n=20)[-1]


def main() -> None:
    command = argparse.ArgumentParser(description=__doc__)
    command.add_argument("model", help="a report model with ten closed fields: report-tuned")
    command.add_argument("data", help="a dataset, whose validation studies are sent")
    command.add_argument("--requests", type=int, default=48)
    command.add_argument("--repeats", type=int, default=3)
    arguments = command.parse_args()
    os.environ.setdefault("OMP_NUM_THREADS", str(min(4, len(psutil.Process().cpu_affinity()))))
    studies = uploads(Dataset(arguments.data), arguments.requests)
    fields = open_model(arguments.model)[1].task.fields
    closed = [field.question for field in fields if field.kind == "closed"][:QUESTIONS]

    with serving(Path(arguments.model)) as server, plainly_serving(arguments.model) as peer:
        ours, theirs = Load(*server, studies), Load(*peer, studies)
        loads = {"repsnet serve": ours, "plain FastAPI": theirs}
        seconds = medians(loads, arguments.repeats)
        together, apart = medians(
            {
                "together": lambda: ask(ours.http, studies[0], closed),
                "apart": lambda: [ask(ours.http, studies[0], [one]) for one in closed],
            },
            arguments.repeats,
        ).values()
    table(
        [f"{CLIENTS} clients", "reports a second", "p95 seconds", "peak GB"],
        (
            [name, f"{len(studies) / taken:.2f}", f"{load.p95:.1f}", f"{load.peak / 1e9:.1f}"]
            for (name, load), taken in zip(loads.items(), seconds.values(), strict=True)
        ),
    )
    same = sum(one == other for one, other in zip(ours.answers, theirs.answers, strict=True))
    print(
        f"{seconds['plain FastAPI'] / seconds['repsnet serve']:.1f} times as many reports; "
        f"{same} of {len(studies)} are the same word for word\n"
        f"{len(closed)} closed questions: {together:.2f} s in one request, {apart:.2f} s apart, "
        f"{apart / together:.1f} times"
    )


if __name__ == "__main__":
    main()
