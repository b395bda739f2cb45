paths:
  /v1/completions:
    post: &completions
      operationId: createCompletion
      tags: [openai]
      summary: Continue texts
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: '#/components/schemas/CompletionRequest'}
            examples:
              whole: {value: {prompt: The capital of France is, max_tokens: 8, temperature: 0}}
              stream: {value: {prompt: 'One, two,', max_tokens: 8, stream: true}}
              logprobs: {summary: "A text's own logprobs", value: {prompt: 'One, two,', max_tokens: 0, echo: true, logprobs: 1}}
      responses:
        '200':
          description: "The reply or, with `stream`, its chunks and then `data: [DONE]`."
          headers: &ignored {X-Penstock-Ignored: {$ref: '#/components/headers/Ignored'}}
          content:
            application/json: {schema: {$ref: '#/components/schemas/Completion'}}
            text/event-stream: {schema: {$ref: '#/components/schemas/CompletionEvent'}}
        default: {$ref: '#/components/responses/OpenAIError'}
  /v1/chat/completions:
    post: &chat
      operationId: createChatCompletion
      tags: [openai]
      summary: Reply to messages
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: '#/components/schemas/ChatRequest'}
            examples:
              whole: {value: {messages: &hello [{role: user, content: Hello}], max_tokens: 16}}
              stream: {value: {messages: *hello, max_tokens: 16, stream: true, stream_options: {include_usage: true}}}
              ranked: {summary: "The best of four replies, with all four", value: {messages: *hello, max_tokens: 16, best_of: 4, details: true}}
      responses:
        '200':
          description: "The reply or, with `stream`, its chunks and then `data: [DONE]`."
          headers: *ignored
          content:
            application/json: {schema: {$ref: '#/components/schemas/ChatCompletion'}}
            text/event-stream: {schema: {$ref: '#/components/schemas/ChatEvent'}}
        default: {$ref: '#/components/responses/OpenAIError'}
  /openai/v1/completions:
    post: {<<: *completions, operationId: createCompletionPrefixed, summary: "Continue texts, under KServe's prefix"}
  /openai/v1/chat/completions:
    post: {<<: *chat, operationId: createChatCompletionPrefixed, summary: "Reply to messages, under KServe's prefix"}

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
          headers: *ignored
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
    ModelName: {type: string, description: "One of the model's names; by default, the main one."}
    CompletionRequest:
      type: object
      required: [prompt]
      properties:
        model: {$ref: '#/components/schemas/ModelName'}
        prompt: {$ref: '#/components/schemas/Prompts'}
        logprobs: {description: "Gives each token's logprob, and so many alternatives."}
        stream_options: {$ref: '#/components/schemas/StreamOptions'}
    Prompts:
      description: A text, a list of token ids, or a list of either.
      anyOf:
        - {type: string}
        - {$ref: '#/components/schemas/TokenIDs'}
        - {type: array, maxItems: 1024, items: {oneOf: [{type: string}, {$ref: '#/components/schemas/TokenIDs'}]}}
    ChatRequest:
      type: object
      required: [messages]
      properties:
        <<: &chatInput
          model: {$ref: '#/components/schemas/ModelName'}
          messages: {type: array, minItems: 1, items: {$ref: '#/components/schemas/Message'}}
          add_generation_prompt: {type: boolean, description: "False omits the opening of the assistant's turn."}
          continue_final_message: {type: boolean, description: The reply continues the last message.}
          reasoning_effort: {type: string, enum: [none, minimal, low, medium, high, xhigh], description: "gpt-oss takes `low`, `medium` and `high`."}
          chat_template_kwargs: {$ref: '#/components/schemas/TemplateVariables'}
        max_completion_tokens: {description: Replaces `max_tokens`.}
        stream_options: {$ref: '#/components/schemas/StreamOptions'}
    TemplateVariables: {type: object, additionalProperties: true}
    Message:
      type: object
      required: [role]
      properties:
        role: {type: string, enum: [system, developer, user, assistant, tool]}
        content: {oneOf: [{type: string}, {type: array, items: {$ref: '#/components/schemas/TextPart'}}, {type: 'null'}]}
        reasoning_content: {type: string}
        name: {type: string}
        tool_call_id: {type: string}
    TextPart:
      type: object
      required: [type, text]
      properties: {type: {type: string, const: text}, text: {type: string}}
    StreamOptions:
      type: object
      properties:
        include_usage: {type: boolean, description: Adds a last chunk with `usage` and no choices.}
        continuous_usage_stats: {type: boolean, description: "Adds its choice's usage to every chunk."}

    Completion:
      type: object
      description: A whole reply, or a chunk of one.
      required: &head [id, object, created, model, system_fingerprint, choices]
      properties:
        <<: &reply
          id: {$ref: '#/components/schemas/ReplyID'}
          created: {type: integer, format: int64, description: Unix time.}
          model: {type: string}
          system_fingerprint: {$ref: '#/components/schemas/Version'}
          variant: {$ref: '#/components/schemas/Variant'}
          usage: {$ref: '#/components/schemas/Usage'}
          skipped_rewards: {$ref: '#/components/schemas/SkippedRewards'}
          candidates:
            type: array
            description: With `details`. Every sample, best first; in a stream, in the chunk that ends the last choice.
            items: {$ref: '#/components/schemas/Candidate'}
        object: {type: string, const: text_completion}
        choices: {type: array, items: {$ref: '#/components/schemas/CompletionChoice'}}
    CompletionEvent:
      type: object
      required: [data]
      properties:
        data:
          type: string
          anyOf:
            - {const: '[DONE]'}
            - contentMediaType: application/json
              contentSchema: {oneOf: [{$ref: '#/components/schemas/Completion'}, {$ref: '#/components/schemas/OpenAIError'}]}
    CompletionChoice:
      type: object
      required: [index, text, logprobs, finish_reason]
      properties:
        <<: &choice
          index: {type: integer}
          finish_reason: {oneOf: [{$ref: '#/components/schemas/FinishReason'}, {type: 'null'}], description: Null until the choice ends.}
          token_ids: {$ref: '#/components/schemas/TokenIDs'}
          reward: {$ref: '#/components/schemas/Reward'}
          rewards: {$ref: '#/components/schemas/Rewards'}
        text: {type: string}
        logprobs: {oneOf: [{$ref: '#/components/schemas/CompletionLogprobs'}, {type: 'null'}]}
    CompletionLogprobs:
      type: object
      description: Each list has an entry for each token. An echoed prompt's first token has null logprobs.
      required: [tokens, token_logprobs, top_logprobs, text_offset]
      properties:
        tokens: {type: array, items: {type: string}}
        token_logprobs: {type: array, items: {type: [number, 'null']}}
        top_logprobs: {type: array, items: {type: [object, 'null'], additionalProperties: {type: number}}}
        text_offset: {type: array, items: {type: integer}}

    ChatCompletion:
      type: object
      required: *head
      properties:
        <<: *reply
        object: {type: string, const: chat.completion}
        choices: {type: array, items: {$ref: '#/components/schemas/ChatChoice'}}
    ChatEvent:
      type: object
      required: [data]
      properties:
        data:
          type: string
          anyOf:
            - {const: '[DONE]'}
            - contentMediaType: application/json
              contentSchema: {oneOf: [{$ref: '#/components/schemas/ChatChunk'}, {$ref: '#/components/schemas/OpenAIError'}]}
    ChatChunk:
      type: object
      required: *head
      properties:
        <<: *reply
        object: {type: string, const: chat.completion.chunk}
        choices: {type: array, items: {$ref: '#/components/schemas/ChatChunkChoice'}}
    ChatChoice:
      type: object
      required: [index, message, logprobs, finish_reason]
      properties:
        <<: *choice
        message: {$ref: '#/components/schemas/AssistantMessage'}
        logprobs: &chatLogprobs {oneOf: [{$ref: '#/components/schemas/ChatLogprobs'}, {type: 'null'}]}
    ChatChunkChoice:
      type: object
      required: [index, delta, logprobs, finish_reason]
      properties:
        <<: *choice
        delta: {$ref: '#/components/schemas/AssistantMessage'}
        logprobs: *chatLogprobs
    AssistantMessage:
      type: object
      required: [content]
      properties:
        role: {type: string, const: assistant, description: "In a stream, only in a choice's first chunk."}
        content: {type: [string, 'null'], description: Null in a chunk that has only reasoning.}
        reasoning_content: {type: string}
    ChatLogprobs:
      type: object
      required: [content]
      properties: {content: {type: array, items: {$ref: '#/components/schemas/TokenLogprob'}}}
    TokenLogprob:
      type: object
      required: [token, logprob, bytes, top_logprobs]
      properties:
        <<: &token
          token: {type: string, description: 'Part of a character is named like `bytes:\xf0\x9f`.'}
          logprob: {type: number, description: "The model's own, before any bias, penalty, temperature or filter."}
          bytes: {type: array, items: {type: integer}}
        top_logprobs: {type: array, items: {$ref: '#/components/schemas/TopLogprob'}}
    TopLogprob: {type: object, required: [token, logprob, bytes], properties: *token}
    Usage:
      type: object
      required: [prompt_tokens, completion_tokens, total_tokens]
      properties:
        prompt_tokens: {type: integer}
        completion_tokens: {type: integer, description: Counts all `best_of` samples.}
        total_tokens: {type: integer}
        prompt_tokens_details: {type: [object, 'null'], properties: {cached_tokens: {type: integer}}}
        completion_tokens_details: {type: object, properties: {reasoning_tokens: {type: integer}}}

    ClassifyRequest:
      type: object
      description: Exactly one of `input` and `messages`.
      properties:
        <<: *chatInput
        input: {$ref: '#/components/schemas/Prompts'}
        truncate_prompt_tokens: {type: integer, minimum: -1, description: "Keeps so many tokens, or with -1 the context's. Without it, a longer input is refused."}
        truncation_side: {type: string, enum: [left, right], description: "`right`, the default, keeps the start."}
        use_activation: {type: boolean, description: False gives logits in `probs`.}
        add_special_tokens: &bos {type: boolean, description: False omits a text's BOS. A chat template writes its own.}
        user: &user {type: string, description: A user always gets the same variant.}
        variant: &variant {type: string, description: "One of the submission's variants, in place of the user's."}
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
        variant: {$ref: '#/components/schemas/Variant'}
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
      properties:
        <<: *chatInput
        prompt: {type: string, description: "A text, or a conversation's scenario."}
        bot_name: {type: string}
        user_name: {type: string}
        memory: {type: string}
        chat_history: {type: array, items: {$ref: '#/components/schemas/Turn'}}
        max_input_tokens: {type: integer, minimum: 1}
        add_special_tokens: *bos
        user: *user
        variant: *variant
    TokenizeResponse:
      type: object
      required: [tokens, count]
      properties:
        tokens: {$ref: '#/components/schemas/TokenIDs'}
        count: {type: integer}
        version: {$ref: '#/components/schemas/Version', description: "The variant's, if the submission has any."}
        variant: {$ref: '#/components/schemas/Variant'}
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
