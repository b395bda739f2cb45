"""The servers that clients_test.go started, and the answers that every client must get."""

import json
import os
import ssl
from dataclasses import dataclass
from typing import Any


@dataclass
class Server:
    model: str
    url: str
    grpc: str
    key: str
    cert: str

    @property
    def headers(self) -> dict[str, str]:
        """A new dictionary each time, because KServe's client writes into the one it is given."""
        return {"authorization": f"Bearer {self.key}"} if self.key else {}

    def ssl_context(self) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        if self.cert:
            context.load_verify_locations(self.cert)
        return context


_target = json.loads(os.environ["TARGET"])

GENERATOR = Server(**_target["generator"])
CLASSIFIER = Server(**_target["classifier"])
REASONER = Server(**_target["reasoner"])
PROMPT: str = _target["prompt"]
PROMPT_TOKENS: int = _target["prompt_tokens"]
OUTPUT_TOKENS: int = _target["output_tokens"]
MESSAGES: list[dict[str, str]] = _target["messages"]
CHAT_TOKENS: int = _target["chat_tokens"]
CHAT_REPLY: str = _target["chat_reply"]
SCORED: list[str] = _target["scored"]
SCORES: list[float] = _target["scores"]
SCORE_TOLERANCE = 2e-3  # the reference has four decimals, and the KV cache is half precision
BAD_TOP_P: str = _target["bad_top_p"]

GREEDY: str = _target["greedy"]
# Sampling parameters, and the text that they give.
SAMPLINGS: list[tuple[dict[str, Any], str]] = [
    ({"temperature": 0}, GREEDY),
    ({"seed": _target["seed"]}, _target["seeded"]),
]
