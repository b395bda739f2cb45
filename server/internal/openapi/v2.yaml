paths:
  /v2:
    get:
      operationId: describeServer
      tags: [v2]
      summary: Describe the server
      responses:
        '200': {description: The build and its extensions., content: {application/json: {schema: {$ref: '#/components/schemas/V2Server'}}}}
        default: &error {$ref: '#/components/responses/Error'}
  /v2/models:
    get:
      operationId: listModelNames
      tags: [v2]
      summary: List the model's names
      responses:
        '200': {description: The main one is first., content: {application/json: {schema: {$ref: '#/components/schemas/V2Models'}}}}
        default: *error
  /v2/models/{model}:
    parameters: &model [{$ref: '#/components/parameters/Model'}]
    get:
      operationId: describeTensors
      tags: [v2]
      summary: Describe the model's tensors
      responses:
        '200': {description: Its inputs and outputs., content: {application/json: {schema: {$ref: '#/components/schemas/V2Model'}}}}
        default: *error
  /v2/models/{model}/infer:
    parameters: *model
    post:
      operationId: infer
      tags: [v2]
      summary: Continue or score texts, as tensors
      description: >-
        Binary tensors follow the JSON, and have the parameter `binary_data_size` in place of `data`.
        Numbers are little-endian, a BOOL is one byte, and a BYTES element follows its 32-bit length.
      parameters:
        - {name: Inference-Header-Content-Length, in: header, <<: &length {schema: {type: integer, minimum: 1}, description: "The JSON's length, if binary tensors follow it."}}
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: '#/components/schemas/V2InferRequest'}
            examples:
              text: {value: {inputs: [{name: text_input, datatype: BYTES, shape: [1], data: ['One, two,']}], parameters: {max_tokens: 6}}}
              classifier: {value: {inputs: [{name: text_input, datatype: BYTES, shape: [1], data: [I loved it.]}], outputs: [{name: logits}]}}
          application/octet-stream: &binary {schema: {type: string, format: binary}}
      responses:
        '200':
          description: The outputs.
          headers:
            <<: &ignored {X-Penstock-Ignored: {$ref: '#/components/headers/Ignored'}}
            Inference-Header-Content-Length: *length
          content:
            application/json: {schema: {$ref: '#/components/schemas/V2InferResponse'}}
            application/octet-stream: *binary
        default: *error
  /v2/models/{model}/generate:
    parameters: *model
    post:
      operationId: generate
      tags: [v2]
      summary: Continue or score one text
      requestBody: &generate
        required: true
        content:
          application/json:
            schema: {$ref: '#/components/schemas/V2GenerateRequest'}
            examples: {text: {value: {text_input: 'One, two,', max_tokens: 6}}}
      responses:
        '200':
          description: The reply.
          headers: *ignored
          content: {application/json: {schema: {$ref: '#/components/schemas/V2GenerateResponse'}}}
        default: *error
  /v2/models/{model}/generate_stream:
    parameters: *model
    post:
      operationId: generateStream
      tags: [v2]
      summary: Stream the continuation of one text
      requestBody: *generate
      responses:
        '200':
          description: Events that each cover the new tokens, with no `[DONE]`.
          headers: *ignored
          content: {text/event-stream: {schema: {$ref: '#/components/schemas/V2Event'}}}
        default: *error

components:
  schemas:
    V2Server:
      type: object
      required: [name, version, extensions]
      properties: {name: {type: string}, version: {type: string}, extensions: &strings {type: array, items: {type: string}}}
    V2Models: {type: object, required: [models], properties: {models: *strings}}
    V2Model:
      type: object
      required: [name, versions, platform, inputs, outputs, properties]
      properties:
        name: {type: string}
        versions: *strings
        platform: {type: string}
        inputs: {type: array, items: {$ref: '#/components/schemas/V2TensorSpec'}}
        outputs: {type: array, items: {$ref: '#/components/schemas/V2TensorSpec'}}
        properties: {type: object, additionalProperties: {type: string}, description: "The texts and numbers of the model's card."}
    V2TensorSpec:
      type: object
      required: &spec [name, datatype, shape]
      properties:
        name: {type: string}
        datatype: &datatype {type: string, x-extensible-enum: [BYTES, BOOL, FP32, UINT32]}
        shape: {type: array, items: {type: integer}, description: -1 is a size that the request decides.}

    V2Parameters:
      type: object
      description: Numbers and booleans may also be strings, for clients that can't send floats.
      properties:
        binary_data_output: {type: boolean, description: "On `infer`, sends the outputs after the JSON."}
    V2InferRequest:
      type: object
      required: [inputs]
      properties:
        id: &id {type: string, maxLength: 1024, description: Echoed in the reply.}
        parameters: {$ref: '#/components/schemas/V2Parameters'}
        inputs: {type: array, minItems: 1, items: {$ref: '#/components/schemas/V2Input'}}
        outputs: {type: array, items: {$ref: '#/components/schemas/V2RequestedOutput'}, description: Exactly these are returned.}
    V2Input:
      type: object
      required: *spec
      properties:
        name:
          type: string
          description: "`text_input` is required. `sampling_parameters` is a JSON object of parameters, and the BOOL inputs are the parameters of their names."
          enum: [text_input, text_pair, sampling_parameters, stream, exclude_input_in_output, return_finish_reason, return_cumulative_logprob,
            return_logprobs, return_num_input_tokens, return_num_output_tokens, return_token_ids]
        datatype: {type: string, enum: [BYTES, BOOL]}
        shape: {type: array, items: {type: integer, format: int64, minimum: 1}, description: Its product is the number of elements.}
        data: {type: array, items: {type: [string, boolean]}}
        parameters: {$ref: '#/components/schemas/V2TensorParameters'}
    V2TensorParameters: {type: object, properties: {binary_data_size: {type: integer, minimum: 0}}}
    V2RequestedOutput:
      type: object
      required: [name]
      properties:
        name: {$ref: '#/components/schemas/V2OutputName'}
        parameters: {type: object, properties: {binary_data: {type: boolean}}}
    V2OutputName:
      type: string
      description: Each is as in `V2GenerateResponse`.
      x-extensible-enum: [text_output, finish_reason, cumulative_logprob, logprobs, token_ids, num_input_tokens, num_output_tokens,
        rewards, candidates, skipped_rewards, score, logits]
    V2InferResponse:
      type: object
      required: [model_name, model_version, id, parameters, outputs]
      properties:
        model_name: {type: string}
        model_version: {type: string}
        id: {type: string, description: "The request's `id`, or else its `X-Request-Id`."}
        parameters:
          type: object
          required: [reply_id, version]
          properties: &reply
            reply_id: {$ref: '#/components/schemas/ReplyID'}
            version: {$ref: '#/components/schemas/Version'}
            variant: {$ref: '#/components/schemas/Variant'}
        outputs: {type: array, items: {$ref: '#/components/schemas/V2Output'}}
    V2Output:
      type: object
      required: *spec
      properties:
        name: {$ref: '#/components/schemas/V2OutputName'}
        datatype: *datatype
        shape: {type: array, items: {type: integer}}
        data: {type: array, items: {type: [string, number]}}
        parameters: {$ref: '#/components/schemas/V2TensorParameters'}

    V2GenerateRequest:
      type: object
      description: A setting may be among the `parameters` or beside them.
      required: [text_input]
      properties:
        id: *id
        text_input: {type: string}
        text_pair: {type: string, description: For a classifier. The second text of a pair.}
        parameters: {$ref: '#/components/schemas/V2Parameters'}
        sampling_parameters: {oneOf: [{$ref: '#/components/schemas/V2Parameters'}, {type: string}], description: "Overrides the others: an object, or its JSON."}
    V2Event:
      type: object
      required: [data]
      properties:
        data:
          type: string
          contentMediaType: application/json
          contentSchema: {oneOf: [{$ref: '#/components/schemas/V2GenerateResponse'}, {$ref: '#/components/schemas/Error'}]}
    V2GenerateResponse:
      type: object
      description: Each output is a list if there are several choices.
      required: [model_name, model_version, reply_id, version]
      properties:
        <<: *reply
        id: {type: string, description: "The request's, if it had one."}
        model_name: {type: string}
        model_version: {type: string}
        text_output: &texts {oneOf: [{type: string}, *strings]}
        finish_reason: {<<: *texts, description: "`stop`, `length`, `content_filter`, or `None` until the choice ends."}
        logprobs: {<<: *texts, description: "A JSON list with an object for each token, which maps ids to `logprob`, `rank` and `decoded_token`."}
        token_ids: {<<: *texts, description: A JSON list.}
        rewards: {<<: *texts, description: With `details`. A JSON object of scores by name.}
        candidates: {<<: *texts, description: With `details`. A JSON list of `Candidate`.}
        skipped_rewards: {$ref: '#/components/schemas/SkippedRewards'}
        cumulative_logprob: &numbers {oneOf: [{type: number}, {type: array, items: {type: number}}]}
        num_input_tokens: {type: integer}
        num_output_tokens: {oneOf: [{type: integer}, {type: array, items: {type: integer}}]}
        score: {type: number, description: "A classifier's."}
        logits: *numbers
        details: {oneOf: [{$ref: '#/components/schemas/V2Details'}, {type: array, items: {$ref: '#/components/schemas/V2Details'}}]}
    V2Details:
      type: object
      required: [logprobs]
      properties:
        finish_reason: {type: string, x-extensible-enum: [length, eos_token, stop_sequence, content_filter]}
        logprobs: {type: array, items: {$ref: '#/components/schemas/V2Token'}}
        token: {$ref: '#/components/schemas/V2Token', description: "In a stream, the latest."}
    V2Token:
      type: object
      required: [id, text, logprob, special]
      properties: {id: {type: integer}, text: {type: string}, logprob: {type: number}, special: {type: boolean}}
