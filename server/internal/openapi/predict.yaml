paths:
  /v1/models/{model}:predict:
    parameters: &model [{$ref: '#/components/parameters/Model'}]
    post: &predict
      operationId: predict
      tags: [predict]
      summary: Continue or score texts and conversations
      description: If one instance fails, the request fails. Unknown fields are refused.
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: '#/components/schemas/PredictRequest'}
            examples:
              texts:
                value: {instances: [The capital of France is, {text: 'One, two, three,'}], parameters: {max_output_tokens: 6, temperature: 0}}
              conversation:
                summary: The best of four replies, with all four
                value:
                  instances: [{bot_name: Ada, memory: Ada keeps a dam., chat_history: [{sender: user, message: Hello}]}]
                  parameters: {max_output_tokens: 16, best_of: 4, details: true, user: u-1042}
              stream:
                value: {instances: ['One, two,'], parameters: {max_output_tokens: 8}, stream: true}
              classifier:
                summary: A classifier's scores
                value: {instances: [I loved it., {text: 'Is it open?', candidates: [' Yes.', ' No.']}]}
      responses:
        '200':
          description: A prediction for each instance or, with `stream`, events with no `[DONE]`.
          content:
            application/json: {schema: {$ref: '#/components/schemas/PredictResponse'}}
            text/event-stream: {schema: {$ref: '#/components/schemas/PredictEvent'}}
        default: {$ref: '#/components/responses/Error'}
  /models/{model}/predict:
    parameters: *model
    post: {<<: *predict, operationId: predictUnversioned, summary: "Predict, without the prefix /v1"}
  /models/predict:
    post: {<<: *predict, operationId: predictMain, summary: "Predict, without naming the model"}
  /v1/feedback:
    post:
      operationId: sendFeedback
      tags: [feedback]
      summary: Record which reply a user preferred
      description: The server needs `--record`. Any server that shares the record takes feedback on any reply.
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: '#/components/schemas/FeedbackRequest'}
            examples:
              candidate: {summary: "The second of a reply's candidates", value: {id: QRIZ5MBXKD3TQJ7WYN2HCAVE4L, chosen: 1}}
              replies: {summary: One reply over another, value: {winner: QRIZ5MBXKD3TQJ7WYN2HCAVE4L, loser: 6GPUOF2SXA7LKD4RBZ3NWJMY5C}}
      responses:
        '200':
          description: It was taken. Its ids are not looked up.
          content: {application/json: {schema: {$ref: '#/components/schemas/FeedbackResponse'}}}
        default: {$ref: '#/components/responses/OpenAIError'}

components:
  schemas:
    PredictRequest:
      type: object
      required: [instances]
      properties:
        instances:
          type: array
          minItems: 1
          maxItems: 1024
          items: {oneOf: [{type: string}, {$ref: '#/components/schemas/Instance'}]}
        parameters: {$ref: '#/components/schemas/Parameters'}
        stream: {type: boolean, description: Sends the text as server-sent events.}
        reward_formatter: {$ref: '#/components/schemas/Formatter'}
        reward_label: {type: string, description: For a classifier. The name or number of the label whose probability is the score.}
        reward_input: {type: string, enum: [conversation, pair, reply], description: For a classifier. What it reads of a conversation.}
    Parameters:
      type: object
      description: A classifier reads only `max_input_tokens`, `details`, `cache_salt` and `priority`.
    Instance:
      type: object
      description: Exactly one of `text`, `input_ids` and a conversation, which needs `bot_name`.
      properties:
        text: {type: string}
        input_ids: {$ref: '#/components/schemas/TokenIDs'}
        bot_name: {type: string}
        user_name: {type: string, description: By default `You`.}
        memory: {type: string, description: The persona.}
        prompt: {type: string, description: The scenario.}
        chat_history: {type: array, items: {$ref: '#/components/schemas/Turn'}}
        candidates: {type: array, items: {type: string}, description: "For a classifier. Replies to the text or the conversation, to score."}
        text_pair: {type: string, description: "For a classifier. The second text of a pair, of which `text` is the first."}
    Turn:
      type: object
      required: [sender]
      properties:
        sender: {type: string, minLength: 1, description: "The bot if this is `bot_name`, `bot` or `assistant`; `system`; or else the user."}
        message: {type: string}
    Formatter:
      type: object
      description: For a classifier. Overrides the submission's formatter, which writes out conversations.
      properties:
        memory_template: {type: string}
        prompt_template: {type: string}
        bot_template: {type: string}
        user_template: {type: string}
        system_template: {type: string}
        response_template: {type: string}
        truncate_by_message: {type: boolean}
        truncation_step: {type: integer}
        keep_prompt: {type: boolean}

    PredictResponse:
      type: object
      required: [predictions, id, version]
      properties:
        <<: &reply
          id: {$ref: '#/components/schemas/ReplyID'}
          version: {$ref: '#/components/schemas/Version'}
          variant: {$ref: '#/components/schemas/Variant'}
        predictions:
          type: array
          description: An instance that was a bare string gets a bare text or score.
          items: &prediction {oneOf: [{type: string}, {type: number}, {$ref: '#/components/schemas/Prediction'}]}
    PredictEvent:
      type: object
      required: [data]
      properties:
        data:
          type: string
          contentMediaType: application/json
          contentSchema: {oneOf: [{$ref: '#/components/schemas/GenerateResponse'}, {$ref: '#/components/schemas/Error'}]}
    GenerateResponse:
      type: object
      required: [index, text, id, version]
      properties:
        <<: *reply
        index: {type: integer, description: "The instance's position in the request."}
        text: {type: string, description: "New text. Joined, an instance's pieces are its prediction's text."}
        prediction: {<<: *prediction, description: "Only in an instance's last event."}
    Prediction:
      type: object
      properties:
        text: {type: string, description: "The continuation, less the stopping word. A conversation's is trimmed of whitespace."}
        finish_reason: {$ref: '#/components/schemas/FinishReason'}
        input_tokens: {type: integer, description: "Tokens that the model read, after any cut."}
        output_tokens: {type: integer}
        cached_tokens: {type: integer, description: Input tokens found in the prefix cache.}
        truncated_tokens: {type: integer, description: Input tokens cut to meet `max_input_tokens`.}
        seed: {type: integer, format: int64, description: Replays the reply.}
        reward: {$ref: '#/components/schemas/Reward'}
        rewards: {$ref: '#/components/schemas/Rewards'}
        skipped_rewards: {$ref: '#/components/schemas/SkippedRewards'}
        model_input: {type: string, description: With `details`. The text that the model read.}
        candidates:
          type: array
          description: With `details`, every sample, best first. From a classifier, the instance's own, in order.
          items: {$ref: '#/components/schemas/Candidate'}
        timings: {$ref: '#/components/schemas/Timings'}
        score: {type: number, description: "A classifier's one logit, or the probability of `reward_label`."}
        logits: {type: array, items: {type: number}}
        labels: {type: object, additionalProperties: {type: number}, description: "Each label's probability, if there are several."}
        partly_read: {type: boolean, description: "A classifier could not read all of the last turn, or of `text_pair`."}
    Timings:
      type: object
      description: With `details`. Each stage's time, in milliseconds.
      properties:
        queue_ms: {type: number}
        prefill_ms: {type: number}
        decode_ms: {type: number}
        scoring_ms: {type: number}

    FeedbackRequest:
      type: object
      description: Either `id` and `chosen`, or `winner` and `loser`.
      dependentRequired: {id: [chosen], chosen: [id], winner: [loser], loser: [winner]}
      properties:
        id: &id {type: string, pattern: '^[A-Za-z0-9_-]{1,64}$', description: "A reply's id."}
        chosen: {type: integer, minimum: 0, maximum: 127, description: "The position, among that reply's candidates, of the preferred one."}
        winner: {<<: *id, description: The id of the preferred reply.}
        loser: {<<: *id, description: The id of the other.}
        tie: {type: boolean, description: The user liked those two equally.}
        input: {type: integer, minimum: 0, maximum: 1023, description: "For a request with several inputs, the position of the one that is meant."}
    FeedbackResponse: {type: object}
