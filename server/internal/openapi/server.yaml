paths:
  /v1/models:
    get: &list
      operationId: listModels
      tags: [models]
      summary: List the model's names
      description: It fails until the model is ready.
      responses: &listed
        '200': {description: The main name is first., content: {application/json: {schema: {$ref: '#/components/schemas/ModelList'}}}}
        default: {$ref: '#/components/responses/EitherError'}
  /v1/models/{model}:
    parameters: &model [{$ref: '#/components/parameters/Model'}]
    get: &describe
      operationId: describeModel
      tags: [models]
      summary: Describe the model
      responses: &described
        '200': {description: Its card., content: {application/json: {schema: {$ref: '#/components/schemas/ModelCard'}}}}
        default: {$ref: '#/components/responses/EitherError'}
  /openai/v1/models:
    get:
      <<: *list
      operationId: listModelsPrefixed
      summary: List the model's names, under KServe's prefix
      responses: {<<: *listed, default: {$ref: '#/components/responses/OpenAIError'}}
  /openai/v1/models/{model}:
    parameters: *model
    get:
      <<: *describe
      operationId: describeModelPrefixed
      summary: Describe the model, under KServe's prefix
      responses: {<<: *described, default: {$ref: '#/components/responses/OpenAIError'}}

  /:
    get:
      <<: &keyless {tags: [server], security: []}
      operationId: status
      summary: Say whether the server is alive
      responses:
        '200': &status {description: "`alive`.", content: {application/json: {schema: {$ref: '#/components/schemas/Status'}}}}
        '503': {<<: *status, description: "`failed`: only a restart mends it."}
        default: &error {$ref: '#/components/responses/Error'}
  /v2/health/live:
    get:
      <<: *keyless
      operationId: serverLive
      summary: Say whether the server is alive
      responses:
        '200': &live {description: It is., content: {application/json: {schema: {$ref: '#/components/schemas/Liveness'}}}}
        '503': {<<: *live, description: Only a restart mends it.}
        default: *error
  /health:
    get: &health
      <<: *keyless
      operationId: health
      summary: Say whether the server takes requests
      responses:
        '200': &ready {description: It does., content: {application/json: {schema: {$ref: '#/components/schemas/Readiness'}}}}
        '503': {<<: *ready, description: "It is loading, stopping or failed, or its scorer is unreachable."}
        default: *error
  /v2/health/ready:
    get: {<<: *health, operationId: serverReady}
  /v2/models/{model}/ready:
    parameters: *model
    get: {<<: *health, operationId: modelReady, summary: Say whether the model takes requests}
  /metrics:
    get:
      <<: *keyless
      operationId: metrics
      summary: Give Prometheus's metrics
      description: An admin key adds those by caller.
      security: [{}, {bearer: []}]
      responses:
        '200': {description: The exposition format., content: {text/plain: {schema: {type: string}}}}
        default: *error
  /playground:
    get:
      <<: *keyless
      operationId: playground
      summary: Give a page to try the model in
      responses:
        '200': {description: It asks for a key if the server needs one., content: {text/html: {schema: {type: string}}}}
        default: *error
  /playground/{file}:
    parameters: [{name: file, in: path, required: true, schema: {type: string}, example: style.css}]
    get:
      <<: *keyless
      operationId: playgroundFile
      summary: Give one of the page's files
      responses:
        '200': {description: Their names may change in any release., content: {text/css: {}, text/javascript: {}, image/svg+xml: {}}}
        default: *error
  /openapi.json:
    get:
      <<: *keyless
      operationId: openapi
      summary: Give this document
      responses:
        '200': {description: It is the same for every model., content: {application/json: {schema: {type: object, additionalProperties: true}}}}
        default: *error

components:
  schemas:
    ModelList:
      type: object
      required: [models, object, data]
      properties:
        models: {type: array, items: {type: string}}
        object: {type: string, const: list}
        data: {type: array, items: {$ref: '#/components/schemas/ModelCard'}}
    ModelCard:
      type: object
      required: [name, ready, id, object, created, owned_by, max_model_len, vocab_size, architecture, version]
      properties:
        name: {type: string}
        ready: {type: boolean}
        id: {type: string, description: The name again.}
        object: {type: string, const: model}
        created: {type: integer, format: int64, description: Unix time.}
        owned_by: {type: string}
        max_model_len: {type: integer, description: "The context, in tokens."}
        vocab_size: {type: integer}
        architecture: {type: string}
        revision: {type: string}
        version: {$ref: '#/components/schemas/Version'}
        profile: {type: string, description: How the weights are quantized.}
        kv_dtype: {type: string}
        reward_model: {type: string, description: "The scorers' models and addresses."}
        labels: {type: array, items: {type: string}, description: "A classifier's."}
        device: {type: string}
        hardware: {type: string}
        replicas: {type: integer}
        build: {type: string}
        variants: {type: array, items: {$ref: '#/components/schemas/VariantCard'}}
    VariantCard:
      type: object
      required: [name, share, version]
      properties:
        name: {type: string}
        share: {type: number, description: "Of the users, from 0 to 1."}
        version: {$ref: '#/components/schemas/Version'}
    Status: {type: object, required: [status], properties: {status: {type: string, x-extensible-enum: [alive, failed]}}}
    Liveness: {type: object, required: [live], properties: {live: {type: boolean}}}
    Readiness:
      type: object
      required: [ready]
      properties: {ready: {type: boolean}, name: {type: string, description: "The model's, if one was asked about."}}
