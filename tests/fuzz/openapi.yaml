# The session API and the Messages API, for schemathesis. docs/server.md and docs/messages-api.md say what they mean.
openapi: 3.1.0
info: {title: Seamline, version: "1"}
security: [{token: []}]

x-parts:
  - &text {type: string}
  - &number {type: integer, minimum: 0}
  - &optional {anyOf: [*number, {const: ""}]}
  - &flag {type: boolean}
  - &list {type: array}
  - &id {name: id, in: path, required: true, schema: *text}
  - &limit {name: limit, in: query, schema: {anyOf: [{type: integer, minimum: 0, maximum: 1000}, {const: ""}]}}
  - &choice
    model: {type: string, minLength: 1, examples: [mock/scripted]}
    thinking: {type: [string, "null"]}
  - &refusal
    description: A refusal
    content:
      application/json:
        schema:
          type: object
          required: [type, error]
          properties:
            type: {const: error}
            error: {type: object, required: [type, code, message], properties: {code: {not: {const: INTERNAL}}}}
  - &state
    description: The state of a session
    content:
      application/json:
        schema:
          type: object
          required: [id, cwd, seq, is_open, is_busy, model, thinking, levels, tokens, window, cost, queue, failure, questions]
          properties: {id: *text, cwd: *text, seq: *number, is_open: *flag, is_busy: *flag, tokens: *number, queue: *list}
  - &block
    oneOf:
      - {type: object, required: [type, text], properties: {type: {const: text}, text: *text}}
      - type: object
        required: [type, id, name, input]
        properties: {type: {const: tool_use}, id: *text, name: *text, input: {type: object}}
      - type: object
        required: [type, tool_use_id]
        properties: {type: {const: tool_result}, tool_use_id: *text}
      - {type: object, required: [type, thinking], properties: {type: {const: thinking}, thinking: *text}}
  - &prompt
    model: {type: string, maxLength: 1000}
    system: {type: [string, array, "null"]}
    messages:
      type: array
      minItems: 1
      maxItems: 3
      items:
        type: object
        required: [role]
        properties:
          role: {enum: [user, assistant, system]}
          content: {type: [string, array, "null"], items: *block}
    tools:
      type: [array, "null"]
      items:
        type: object
        required: [name, input_schema]
        properties: {name: {type: string, minLength: 1}, input_schema: {type: object}}
    thinking:
      type: [object, "null"]
      required: [type]
      properties: {type: *text, budget_tokens: {type: [integer, "null"]}}

paths:
  /api/config:
    get:
      responses: {200: {description: The tree, content: {application/json: {schema: {required: [cwd, plugins, seams]}}}}, 4XX: *refusal}
  /api/models:
    get:
      responses: {200: {description: Models, content: {application/json: {schema: {required: [default, levels, problem, models]}}}}, 4XX: *refusal}
  /api/commands:
    get:
      responses: {200: {description: Commands, content: {application/json: {schema: {required: [commands]}}}}, 4XX: *refusal}
  /api/sessions:
    get:
      parameters: [*limit, {name: offset, in: query, schema: *optional}]
      responses: {200: {description: Sessions, content: {application/json: {schema: {required: [sessions, has_more]}}}}, 4XX: *refusal}
    post:
      requestBody:
        content:
          application/json:
            schema: {type: object, additionalProperties: false, properties: {<<: *choice, fork: {type: [string, "null"]}}}
      responses: {201: *state, 4XX: *refusal}
  /api/sessions/{id}:
    parameters: [*id]
    get:
      responses: {200: *state, 4XX: *refusal}
    patch:
      requestBody: {content: {application/json: {schema: {type: object, additionalProperties: false, properties: *choice}}}}
      responses: {200: *state, 4XX: *refusal}
  /api/sessions/{id}/events:
    parameters: [*id, {name: after, in: query, schema: *optional}, {name: Last-Event-ID, in: header, schema: *optional}]
    get:
      responses: {200: {description: A stream that never ends, content: {text/event-stream: {}}}, 4XX: *refusal}
  /api/sessions/{id}/transcript:
    parameters: [*id, *limit, {name: before, in: query, schema: *optional}]
    get:
      responses: {200: {description: A page, content: {application/json: {schema: {required: [events, after, before]}}}}, 4XX: *refusal}
  /api/sessions/{id}/requests/{seq}:
    parameters: [*id, {name: seq, in: path, required: true, schema: *number}]
    get:
      responses: {200: {description: A request, content: {application/json: {schema: {required: [route, model, messages]}}}}, 4XX: *refusal}
  /api/sessions/{id}/messages:
    parameters: [*id]
    post:
      requestBody:
        required: true
        content: {application/json: {schema: {type: object, additionalProperties: false, required: [text], properties: {text: *text}}}}
      responses: {200: {description: Taken, content: {application/json: {schema: {required: [after, queued]}}}}, 4XX: *refusal}
  /api/sessions/{id}/queue/{number}:
    parameters: [*id, {name: number, in: path, required: true, schema: *number}]
    delete:
      responses: {200: {description: Withdrawn, content: {application/json: {schema: {required: [text]}}}}, 4XX: *refusal}
  /api/sessions/{id}/commands:
    parameters: [*id]
    post:
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              required: [name]
              properties: {name: {enum: [compact, undo]}, argument: *text}
      responses: {200: {description: Started, content: {application/json: {schema: {required: [after]}}}}, 4XX: *refusal}
  /api/sessions/{id}/answers:
    parameters: [*id]
    post:
      requestBody:
        required: true
        content:
          application/json:
            schema: {type: object, additionalProperties: false, required: [id, answer], properties: {id: {type: integer}, answer: *text}}
      responses: {200: {description: Answered, content: {application/json: {}}}, 4XX: *refusal}
  /api/sessions/{id}/cancel:
    parameters: [*id]
    post:
      responses: {200: {description: Cancelled, content: {application/json: {schema: {required: [withdrawn]}}}}, 4XX: *refusal}
  /api/sessions/{id}/close:
    parameters: [*id]
    post:
      responses: {200: *state, 4XX: *refusal}
  /v1/messages:
    post:
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [model, messages, max_tokens]
              properties:
                <<: *prompt
                max_tokens: {type: integer, minimum: 1, maximum: 2147483647}
                stream: {type: [boolean, "null"]}
                temperature: {type: [number, "null"], minimum: 0, maximum: 2}
                top_p: {type: [number, "null"], minimum: 0, maximum: 1}
                stop_sequences: {type: [array, "null"], items: *text}
      responses:
        200:
          description: A message, whole or streamed
          content:
            application/json: {schema: {required: [id, type, role, model, content, stop_reason, usage]}}
            text/event-stream: {}
        4XX: *refusal
  /v1/messages/count_tokens:
    post:
      requestBody:
        required: true
        content: {application/json: {schema: {type: object, required: [model, messages], properties: *prompt}}}
      responses: {200: {description: A count, content: {application/json: {schema: {required: [input_tokens]}}}}, 4XX: *refusal}

components:
  securitySchemes: {token: {type: http, scheme: bearer}}
