paths:
  /classify:
    post:
      operationId: classify
      tags: [vllm]
      summary: Label texts with a sequence classifier
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: '#/components/schemas/ClassifyRequest'}
            examples: {classifier: {value: {input: [I loved it.]}}}
      responses:
        '200':
          description: The labels of each input.
          headers: &ignored {X-Penstock-Ignored: {$ref: '#/components/headers/Ignored'}}
          content: {application/json: {schema: {$ref: '#/components/schemas/ClassifyResponse'}}}
        default: {$ref: '#/components/responses/OpenAIError'}
  /tokenize:
    post:
      operationId: tokenize
      tags: [vllm]
      summary: Give the tokens that the model would read
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: '#/components/schemas/TokenizeRequest'}
            examples:
              text: {value: {prompt: Hello world}}
              messages: {value: {messages: [{role: user, content: Hello}]}}
      responses:
        '200':
          description: The tokens, truncated as inference would.
          headers: *ignored
          content: {application/json: {schema: {$ref: '#/components/schemas/TokenizeResponse'}}}
        default: {$ref: '#/components/responses/Error'}
  /detokenize:
    post:
      operationId: detokenize
      tags: [vllm]
      summary: Give the text of tokens
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: '#/components/schemas/DetokenizeRequest'}
            examples: {tokens: {value: {tokens: [72, 105]}}}
      responses:
        '200':
          description: The text.
          headers: *ignored
          content: {application/json: {schema: {$ref: '#/components/schemas/DetokenizeResponse'}}}
        default: {$ref: '#/components/responses/Error'}
  /tokenizer_info:
    get:
      operationId: describeTokenizer
      tags: [vllm]
      summary: Describe the tokenizer
      responses:
        '200':
          description: What lm-eval needs.
          content: {application/json: {schema: {$ref: '#/components/schemas/TokenizerInfo'}}}
        default: {$ref: '#/components/responses/Error'}

components:
  schemas:
    ClassifyRequest:
      type: object
      description: Exactly one of `input` and `messages`.
      allOf: [{$ref: '#/components/schemas/Chat'}]
      properties:
        model: {$ref: '#/components/schemas/ModelName'}
        input: {$ref: '#/components/schemas/Prompts'}
        truncate_prompt_tokens: {type: integer, minimum: -1, description: "Keeps so many tokens, or with -1 the context's. Without it, a longer input is refused."}
        truncation_side: {type: string, enum: [left, right], description: "`right`, the default, keeps the start."}
        use_activation: {type: boolean, description: False gives logits in `probs`.}
        add_special_tokens: &bos {type: boolean, description: False omits BOS.}
        cache_salt: {type: string}
        priority: {type: integer, format: int64}
    ClassifyResponse:
      type: object
      required: [id, object, created, model, data, labels, version, usage]
      properties:
        id: {type: string}
        object: {type: string, const: list}
        created: {type: integer, format: int64, description: Unix time.}
        model: {type: string}
        data: {type: array, items: {$ref: '#/components/schemas/Classification'}}
        labels: {type: array, items: {type: string}, description: "All the names, in the order of `probs`."}
        version: {$ref: '#/components/schemas/Version'}
        usage: {$ref: '#/components/schemas/Usage'}
    Classification:
      type: object
      required: [index, label, probs, num_classes]
      properties:
        index: {type: integer}
        label: {type: string, description: The likeliest.}
        probs: {type: array, items: {type: number}}
        num_classes: {type: integer}

    TokenizeRequest:
      type: object
      description: Exactly one of `prompt`, `messages` and a conversation, which needs `bot_name`.
      allOf: [{$ref: '#/components/schemas/Chat'}]
      properties:
        model: {$ref: '#/components/schemas/ModelName'}
        prompt: {type: string, description: "A text, or a conversation's scenario."}
        bot_name: {type: string}
        user_name: {type: string}
        memory: {type: string}
        chat_history: {type: array, items: {$ref: '#/components/schemas/Turn'}}
        max_input_tokens: {type: integer, minimum: 1}
        add_special_tokens: *bos
    TokenizeResponse:
      type: object
      required: [tokens, count]
      properties: {tokens: {$ref: '#/components/schemas/TokenIDs'}, count: {type: integer}}
    DetokenizeRequest:
      type: object
      required: [tokens]
      properties:
        model: {$ref: '#/components/schemas/ModelName'}
        tokens: {$ref: '#/components/schemas/TokenIDs'}
        skip_special_tokens: {type: boolean, description: True leaves special tokens out.}
    DetokenizeResponse: {type: object, required: [prompt], properties: {prompt: {type: string}}}
    TokenizerInfo:
      type: object
      required: [bos_token, eos_token, pad_token, chat_template, model_max_length]
      properties:
        bos_token: {type: [string, 'null']}
        eos_token: {type: [string, 'null']}
        pad_token: {type: [string, 'null']}
        chat_template: {type: [string, 'null']}
        model_max_length: {type: integer}
