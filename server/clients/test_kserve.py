import json
from contextlib import asynccontextmanager

import grpc
import httpx
import numpy as np
import pytest
from kserve import InferenceGRPCClient, InferenceRESTClient, InferInput, InferRequest, RESTConfig
from kserve.protocol.infer_type import RequestedOutput
from target import (
    BAD_TOP_P,
    CLASSIFIER,
    GENERATOR,
    OUTPUT_TOKENS,
    PROMPT,
    PROMPT_TOKENS,
    SAMPLINGS,
    SCORE_TOLERANCE,
    SCORED,
    SCORES,
)

pytestmark = pytest.mark.anyio
secured = pytest.mark.skipif(not GENERATOR.key, reason="this pass has no key")
transports = pytest.mark.parametrize("transport", ["rest", "grpc"])
# A list travels as JSON or as typed contents, and a binary array as raw bytes.
encodings = pytest.mark.parametrize("binary", [False, True])


@pytest.fixture
def anyio_backend():
    return "asyncio"


def rest_client(server, protocol):
    return InferenceRESTClient(RESTConfig(protocol=protocol, verify=server.ssl_context()))


def grpc_client(server):
    return InferenceGRPCClient(server.grpc, use_ssl=bool(server.cert), root_certificates=server.cert or None)


async def predict(server, body, model=None, headers=None):
    async with rest_client(server, "v1") as client:
        reply = await client.infer(server.url, body, model or server.model, headers or server.headers)
    return reply["predictions"]


async def infer(server, transport, request, headers=None):
    headers = headers or server.headers
    if transport == "rest":
        async with rest_client(server, "v2") as client:
            return await client.infer(server.url, request, request.model_name, headers)
    async with grpc_client(server) as client:
        return await client.infer(request, headers=list(headers.items()))


def strings(name, values, binary=False):
    tensor = InferInput(name, [len(values)], "BYTES", data=values)
    if binary:
        tensor.set_data_from_numpy(np.array([value.encode() for value in values], dtype=object), binary_data=True)
    return tensor


def switch(name, binary):
    tensor = InferInput(name, [1], "BOOL")
    tensor.set_data_from_numpy(np.array([True]), binary_data=binary)
    return tensor


def texts(reply):
    values = reply.get_output_by_name("text_output").as_numpy()
    return [value.decode() if isinstance(value, bytes) else value for value in values]


@asynccontextmanager
async def refused(transport, status, code, message):
    with pytest.raises(httpx.HTTPStatusError if transport == "rest" else grpc.aio.AioRpcError) as refusal:
        yield
    if transport == "rest":
        assert refusal.value.response.status_code == status
        assert message in str(refusal.value)
    else:
        assert refusal.value.code() == code
        assert message in refusal.value.details()


@pytest.mark.parametrize("protocol", ["v1", "v2"])
async def test_rest_health(protocol):
    async with rest_client(GENERATOR, protocol) as client:
        assert await client.is_server_live(GENERATOR.url) is True
        assert await client.is_model_ready(GENERATOR.url, GENERATOR.model, GENERATOR.headers) is True
        if protocol == "v2":
            assert await client.is_server_ready(GENERATOR.url) is True
            assert await client.is_model_ready(GENERATOR.url, "absent", GENERATOR.headers) is False


async def test_grpc_health():
    async with grpc_client(GENERATOR) as client:
        assert await client.is_server_live()
        assert await client.is_server_ready()
        assert await client.is_model_ready(GENERATOR.model, headers=list(GENERATOR.headers.items()))


@pytest.mark.parametrize("sampling, text", SAMPLINGS)
async def test_v1_predict(sampling, text):
    parameters = {"max_output_tokens": OUTPUT_TOKENS, **sampling}
    plain, full = await predict(GENERATOR, {"instances": [PROMPT, {"text": PROMPT}], "parameters": parameters})
    assert plain == full["text"] == text
    assert (full["input_tokens"], full["output_tokens"]) == (PROMPT_TOKENS, OUTPUT_TOKENS)


async def test_v1_scores():
    assert await predict(CLASSIFIER, {"instances": SCORED}) == pytest.approx(SCORES, abs=SCORE_TOLERANCE)


async def test_v1_errors():
    async with refused("rest", 400, None, BAD_TOP_P):
        await predict(GENERATOR, {"instances": [PROMPT], "parameters": {"top_p": 2}})
    async with refused("rest", 404, None, '"absent"'):
        await predict(GENERATOR, {"instances": [PROMPT]}, model="absent")


@transports
@encodings
@pytest.mark.parametrize("sampling, text", SAMPLINGS)
async def test_v2_generates(transport, binary, sampling, text):
    inputs = [
        strings("text_input", [PROMPT], binary),
        strings("sampling_parameters", [json.dumps({"max_tokens": OUTPUT_TOKENS, **sampling})], binary),
        switch("exclude_input_in_output", binary),
        switch("return_num_output_tokens", binary),
    ]
    outputs = [RequestedOutput(name, {"binary_data": binary}) for name in ("text_output", "num_output_tokens")]
    request = InferRequest(GENERATOR.model, inputs, request_id="mine", request_outputs=outputs)
    reply = await infer(GENERATOR, transport, request)
    assert (reply.id, reply.model_name, texts(reply)) == ("mine", GENERATOR.model, [text])
    assert reply.get_output_by_name("num_output_tokens").as_numpy().tolist() == [OUTPUT_TOKENS]


@transports
@pytest.mark.parametrize("sampling, text", SAMPLINGS)
async def test_v2_takes_request_parameters(transport, sampling, text):
    parameters = {"max_tokens": OUTPUT_TOKENS, **sampling}
    request = InferRequest(GENERATOR.model, [strings("text_input", [PROMPT])], parameters=parameters)
    assert texts(await infer(GENERATOR, transport, request)) == [PROMPT + text]


@transports
@encodings
async def test_v2_scores(transport, binary):
    reply = await infer(CLASSIFIER, transport, InferRequest(CLASSIFIER.model, [strings("text_input", SCORED, binary)]))
    assert reply.get_output_by_name("score").as_numpy().tolist() == pytest.approx(SCORES, abs=SCORE_TOLERANCE)


@transports
async def test_v2_errors(transport):
    inputs = [strings("text_input", [PROMPT])]
    async with refused(transport, 400, grpc.StatusCode.INVALID_ARGUMENT, BAD_TOP_P):
        await infer(GENERATOR, transport, InferRequest(GENERATOR.model, inputs, parameters={"top_p": 2}))
    async with refused(transport, 404, grpc.StatusCode.NOT_FOUND, '"absent"'):
        await infer(GENERATOR, transport, InferRequest("absent", inputs))


@secured
async def test_wrong_key():
    wrong = {"authorization": "Bearer wrong"}
    async with refused("rest", 401, None, "key"):
        await predict(GENERATOR, {"instances": [PROMPT]}, headers=wrong)
    for transport in "rest", "grpc":
        async with refused(transport, 401, grpc.StatusCode.UNAUTHENTICATED, "key"):
            await infer(GENERATOR, transport, InferRequest(GENERATOR.model, [strings("text_input", [PROMPT])]), wrong)
