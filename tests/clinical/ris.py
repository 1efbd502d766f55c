"""A RIS that is not ours: hl7apy's MLLP server, which parses and validates what it receives."""

import threading

import pytest
from hl7apy.core import Message
from hl7apy.mllp import AbstractHandler, MLLPServer
from hl7apy.parser import parse_message


def parsed(text):
    message = parse_message(text, find_groups=True)
    message.validate()
    return message


def acknowledgement(control_id, code="AA", text=""):
    answer = Message("ACK", version="2.5.1")
    answer.msh.msh_9, answer.msh.msh_10, answer.msh.msh_11 = "ACK^R01^ACK", "1", "P"
    answer.msa.msa_1, answer.msa.msa_2, answer.msa.msa_3 = code, control_id, text
    return answer.to_mllp()


class _Handler(AbstractHandler):
    def __init__(self, text, ris):
        super().__init__(text)
        self.ris = ris

    def reply(self):
        message = parsed(self.incoming_message)
        self.ris.messages.append(message)
        return self.ris.answer(message.msh.msh_10.value)


class Ris:
    """`messages` are hl7apy's, as they came. `answer` makes the reply to a control id."""

    def __init__(self):
        self.messages, self.answer = [], acknowledgement
        self._port, self._server = 0, None

    @property
    def address(self):
        return f"127.0.0.1:{self._port}"

    def start(self):
        self._server = MLLPServer("127.0.0.1", self._port, {"ORU^R01^ORU_R01": (_Handler, self)})
        self._port = self._server.server_address[1]
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def stop(self):
        self._server.shutdown()
        self._server.server_close()


@pytest.fixture
def ris():
    server = Ris().start()
    yield server
    server.stop()
