openapi: 3.1.0
info:
  title: penstock
  version: '1'
  license: {name: Apache 2.0, identifier: Apache-2.0}
  description: |
    An inference server for language models and sequence classifiers, which can sample several replies and return the best.

    A request's parameters override the submission's, which override the model's. Null means absent, and a value out of range is
    refused. The server also accepts other servers' spellings, which are not listed here, and bodies compressed with gzip or deflate.

    Replies may gain members, and an `x-extensible-enum` may gain values. The schema of a `text/event-stream` is that of each
    event, whose `data` is JSON. A stream's headers wait for its first token, and a later error is its last event.
servers: [{url: /}]
security: [{bearer: []}]
tags:
  - {name: predict, description: "KServe's V1 protocol, with conversations and ranked replies."}
  - {name: feedback, description: Which replies users preferred.}
  - {name: openai, description: "OpenAI's completions and chat."}
  - {name: models, description: "What is served, for KServe's clients and OpenAI's."}
  - {name: vllm, description: "vLLM's routes for classifying and tokenizing."}
  - {name: v2, description: "The Open Inference Protocol, with the tensors of Triton's vLLM backend."}
  - {name: server, description: "Probes, metrics and pages, which need no key."}

components:
  securitySchemes:
    bearer: {type: http, scheme: bearer, description: An API key. A server that was given none needs none.}

  parameters:
    Model: {name: model, in: path, required: true, schema: {type: string, minLength: 1}, example: smol,
      description: "One of the names that `/v1/models` lists. It may contain slashes and colons, and under `/v2` may end in `/versions/1`."}
    RequestID: {name: X-Request-Id, in: header, schema: {type: string}, description: Names the call in the log.}
    Traceparent: {name: traceparent, in: header, schema: {type: string}, description: "The W3C trace that the call's spans join."}

  headers:
    RequestID: {required: true, schema: {type: string}, description: "The request's own, made safe, or else a random one."}
    Ignored: {schema: {type: string}, description: "The request's fields that the server has never heard of."}
    RetryAfter: {schema: {type: integer}, description: "Seconds to wait, if the same request may then succeed."}
    Authenticate: {schema: {type: string}, description: "`Bearer`, with status 401."}

  responses:
    Error:
      description: The call failed. Its `code` decides the status.
      headers: &errorHeaders
        X-Request-Id: {$ref: '#/components/headers/RequestID'}
        X-Penstock-Ignored: {$ref: '#/components/headers/Ignored'}
        Retry-After: {$ref: '#/components/headers/RetryAfter'}
        WWW-Authenticate: {$ref: '#/components/headers/Authenticate'}
      content: {application/json: {schema: {$ref: '#/components/schemas/Error'}}}
    OpenAIError:
      description: The call failed. Its `code` decides the status.
      headers: *errorHeaders
      content: {application/json: {schema: {$ref: '#/components/schemas/OpenAIError'}}}
    EitherError:
      description: The call failed. OpenAI's clients, known by their `User-Agent`, get OpenAI's form.
      headers: *errorHeaders
      content: {application/json: {schema: {oneOf: [{$ref: '#/components/schemas/Error'}, {$ref: '#/components/schemas/OpenAIError'}]}}}

  schemas:
    Error:
      type: object
      required: [error, code]
      properties:
        error: {type: string, description: What went wrong.}
        code: {$ref: '#/components/schemas/ErrorCode'}
    OpenAIError:
      type: object
      required: [error]
      properties:
        error:
          type: object
          required: [message, type, param, code]
          properties:
            message: {type: string}
            type: {type: string, x-extensible-enum: [invalid_request_error, authentication_error, rate_limit_error, server_error]}
            param: {type: [string, 'null'], description: The field at fault.}
            code: {$ref: '#/components/schemas/ErrorCode'}
    ErrorCode:
      type: string
      x-extensible-enum: [INVALID_REQUEST, CONTEXT_TOO_LONG, KVCACHE_PAGES_FULL, UNAUTHENTICATED, FORBIDDEN, MODEL_NOT_FOUND, ROUTE_NOT_FOUND,
        METHOD_NOT_ALLOWED, REQUEST_TIMEOUT, REQUEST_TOO_LARGE, QUEUE_FULL, CANCELLED, INTERNAL, QUEUE_TIMEOUT, NOT_READY]
      description: |
        | Code | Status | Cause |
        |---|---|---|
        | `INVALID_REQUEST` | 400 | Malformed, or out of range |
        | `CONTEXT_TOO_LONG` | 400 | Prompt plus output exceeds the context |
        | `KVCACHE_PAGES_FULL` | 400, 503 | It could never fit the KV pool, or timed out waiting for pages |
        | `UNAUTHENTICATED` | 401 | The key is missing or wrong |
        | `FORBIDDEN` | 403 | A foreign web page called |
        | `MODEL_NOT_FOUND` | 404 | Unknown name or version |
        | `ROUTE_NOT_FOUND` | 404 | Unknown path |
        | `METHOD_NOT_ALLOWED` | 405 | The path takes another method |
        | `REQUEST_TIMEOUT` | 408 | The body came too slowly |
        | `REQUEST_TOO_LARGE` | 413 | It exceeds a size limit, or its reply would |
        | `QUEUE_FULL` | 429 | The server is full, and this caller is over its share |
        | `CANCELLED` | 499 | The caller left, or its deadline passed |
        | `INTERNAL` | 500 | The log has the cause |
        | `QUEUE_TIMEOUT` | 503 | It waited too long to start |
        | `NOT_READY` | 503 | The server is loading, stopping or failed, or its scorer is unreachable |

    ReplyID: {type: string, description: What feedback calls this reply.}
    Version: {type: string, description: "A hash of the weights, the reward models, the settings and the variant."}
    Variant: {type: string, description: "The variant that answered, if the submission has any."}
    FinishReason: {type: string, x-extensible-enum: [stop, length, content_filter], description: "`content_filter` marks a veto's fallback."}
    TokenIDs: {type: array, items: {type: integer, format: int32, minimum: 0}}
    Reward: {type: number, description: "The weighted sum of the text's scores, if it was scored."}
    Rewards: {type: object, additionalProperties: {type: number}, description: "Each scorer's score, by its name."}
    SkippedRewards: {type: array, items: {type: string}, description: "The optional scorers that failed, if any did."}
    Candidate:
      type: object
      description: One of the `best_of` samples, or of the replies that a classifier was given.
      properties:
        text: {type: string}
        finish_reason: {$ref: '#/components/schemas/FinishReason'}
        output_tokens: {type: integer}
        reward: {$ref: '#/components/schemas/Reward'}
        rewards: {$ref: '#/components/schemas/Rewards'}
        reward_input: {type: string, description: The text that the first scorer read.}
        partly_read: {type: boolean, description: "A reward model could not read all of it, so it ranks below those read whole."}
        vetoed: {type: boolean, description: It could not win. Only an admin key gets its `text` and `reward_input`.}
        prompt_index: {type: integer, description: "On the completions route, if there are several prompts."}
