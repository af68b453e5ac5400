# Routes to vendors and local servers. A vendor that speaks one of these protocols needs only a route, and no code.
plugins:
  - name: openai-responses
    config:
      routes:
        openai:
          base_url: https://api.openai.com/v1
          api_key_env: OPENAI_API_KEY
          compat: {web_search: true}
        azure:
          base_url: /openai/v1
          host_env: AZURE_OPENAI_ENDPOINT
          api_key_env: AZURE_OPENAI_API_KEY
          compat: {key_header: api-key, web_search: true}
  - name: anthropic
    config:
      routes:
        anthropic:
          base_url: https://api.anthropic.com/v1
          api_key_env: ANTHROPIC_API_KEY
          compat: {web_search: true}
  - name: google
    config:
      routes:
        google:
          base_url: https://generativelanguage.googleapis.com/v1beta
          api_key_env: GEMINI_API_KEY
          compat: {web_search: true}
  - name: openai-chat
    config:
      routes:
        openai-chat: # For audio and stop sequences, which the Responses API lacks.
          base_url: https://api.openai.com/v1
          api_key_env: OPENAI_API_KEY
          catalog: openai
          compat: {max_tokens_field: max_completion_tokens, cache: key}
        deepseek:
          base_url: https://api.deepseek.com/v1
          api_key_env: DEEPSEEK_API_KEY
          compat: {reasoning_field: reasoning_content, thinking: thinking, lacks: [schema]}
        qwen:
          base_url: https://dashscope-intl.aliyuncs.com/compatible-mode/v1
          api_key_env: DASHSCOPE_API_KEY
          compat: {thinking: enable_thinking}
        qwen-cn: # Each region has its own keys, so each has its own variable.
          base_url: https://dashscope.aliyuncs.com/compatible-mode/v1
          api_key_env: DASHSCOPE_CN_API_KEY
          compat: {thinking: enable_thinking}
        kimi:
          base_url: https://api.moonshot.ai/v1
          api_key_env: MOONSHOT_API_KEY
          compat: {reasoning_field: reasoning_content, thinking: thinking}
        openrouter:
          base_url: https://openrouter.ai/api/v1
          api_key_env: OPENROUTER_API_KEY
          compat: {thinking: reasoning}
        groq:
          base_url: https://api.groq.com/openai/v1
          api_key_env: GROQ_API_KEY
          compat: {json_with_tools: false}
        mistral:
          base_url: https://api.mistral.ai/v1
          api_key_env: MISTRAL_API_KEY
          compat: {call_ids: nine-characters, assistant_after_tool: true, stream_usage: false}
        xai:
          base_url: https://api.x.ai/v1
          api_key_env: XAI_API_KEY
          compat: {lacks: [stop]}
        together:
          base_url: https://api.together.ai/v1
          api_key_env: TOGETHER_API_KEY
        fireworks:
          base_url: https://api.fireworks.ai/inference/v1
          api_key_env: FIREWORKS_API_KEY
          compat: {json_with_tools: false}
        zhipu:
          base_url: https://open.bigmodel.cn/api/paas/v4
          api_key_env: ZHIPUAI_API_KEY
          compat: {reasoning_field: reasoning_content, thinking: thinking, lacks: [parallel_tools]}
        zai: # Zhipu outside China.
          base_url: https://api.z.ai/api/paas/v4
          api_key_env: ZAI_API_KEY
          compat: {reasoning_field: reasoning_content, thinking: thinking, lacks: [parallel_tools]}
        qianfan:
          base_url: https://qianfan.baidubce.com/v2
          api_key_env: QIANFAN_API_KEY
          compat: {max_tokens_field: max_completion_tokens, thinking: thinking, json_with_tools: false}
        litellm:
          base_url: http://localhost:4000/v1
          api_key_env: LITELLM_API_KEY
          compat: {key_optional: true}
        ollama:
          base_url: /v1
          host_env: OLLAMA_HOST # If it is not set, http://localhost:11434.
        vllm:
          base_url: http://localhost:8000/v1
        llama-cpp:
          base_url: http://localhost:8080/v1
          compat: {thinking: chat_template_kwargs}
        lmstudio:
          base_url: http://localhost:1234/v1
          compat: {thinking: none}
