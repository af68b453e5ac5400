# An overlay: adds a route for each of these vendors of LiteLLM's SDK. Needs the "litellm" extra.
# A vendor that has a route in vendors.yaml is left out. Each address and variable is the one that the library uses.
plugins:
  - name: litellm-sdk
    config:
      routes:
        litellm-ai21:
          vendor: ai21
          base_url: https://api.ai21.com/studio/v1
          api_key_env: AI21_API_KEY
        litellm-aiml:
          vendor: aiml
          base_url: https://api.aimlapi.com/v1
          api_key_env: AIML_API_KEY
        litellm-baseten:
          vendor: baseten
          base_url: https://inference.baseten.co/v1
          api_key_env: BASETEN_API_KEY
        litellm-cerebras:
          vendor: cerebras
          base_url: https://api.cerebras.ai/v1
          api_key_env: CEREBRAS_API_KEY
        litellm-chutes:
          vendor: chutes
          base_url: https://llm.chutes.ai/v1
          api_key_env: CHUTES_API_KEY
        litellm-codestral:
          vendor: codestral
          base_url: https://codestral.mistral.ai/v1
          api_key_env: CODESTRAL_API_KEY
        litellm-cohere:
          vendor: cohere
          base_url: https://api.cohere.com/v2/chat
          api_key_env: COHERE_API_KEY
          compat: {lacks: [parallel_tools]}
        litellm-crusoe:
          vendor: crusoe
          base_url: https://api.inference.crusoecloud.com/v1
          api_key_env: CRUSOE_API_KEY
        litellm-deepinfra:
          vendor: deepinfra
          base_url: https://api.deepinfra.com/v1/openai
          api_key_env: DEEPINFRA_API_KEY
        litellm-friendliai:
          vendor: friendliai
          base_url: https://api.friendli.ai/serverless/v1
          api_key_env: FRIENDLIAI_API_KEY
        litellm-gmi:
          vendor: gmi
          base_url: https://api.gmi-serving.com/v1
          api_key_env: GMI_API_KEY
        litellm-hyperbolic:
          vendor: hyperbolic
          base_url: https://api.hyperbolic.ai/inference/v1
          api_key_env: HYPERBOLIC_API_KEY
        litellm-inception:
          vendor: inception
          base_url: https://api.inceptionlabs.ai/v1
          api_key_env: INCEPTION_API_KEY
        litellm-lambda-ai:
          vendor: lambda_ai
          base_url: https://api.lambda.ai/v1
          api_key_env: LAMBDA_API_KEY
        litellm-meta:
          vendor: meta
          base_url: https://api.meta.ai/v1
          api_key_env: META_API_KEY
        litellm-meta-llama:
          vendor: meta_llama
          base_url: https://api.llama.com/compat/v1
          api_key_env: LLAMA_API_KEY
        litellm-minimax:
          vendor: minimax
          base_url: https://api.minimax.io/v1
          api_key_env: MINIMAX_API_KEY
        litellm-modelscope:
          vendor: modelscope
          base_url: https://api-inference.modelscope.cn/v1
          api_key_env: MODELSCOPE_API_KEY
        litellm-nebius:
          vendor: nebius
          base_url: https://api.studio.nebius.ai/v1
          api_key_env: NEBIUS_API_KEY
        litellm-novita:
          vendor: novita
          base_url: https://api.novita.ai/v3/openai
          api_key_env: NOVITA_API_KEY
        litellm-nscale:
          vendor: nscale
          base_url: https://inference.api.nscale.com/v1
          api_key_env: NSCALE_API_KEY
        litellm-nvidia-nim:
          vendor: nvidia_nim
          base_url: https://integrate.api.nvidia.com/v1
          api_key_env: NVIDIA_NIM_API_KEY
        litellm-ovhcloud:
          vendor: ovhcloud
          base_url: https://oai.endpoints.kepler.ai.cloud.ovh.net/v1
          api_key_env: OVHCLOUD_API_KEY
        litellm-parasail:
          vendor: parasail
          base_url: https://api.parasail.io/v1
          api_key_env: PARASAIL_API_KEY
        litellm-poe:
          vendor: poe
          base_url: https://api.poe.com/v1
          api_key_env: POE_API_KEY
        litellm-publicai:
          vendor: publicai
          base_url: https://api.publicai.co/v1
          api_key_env: PUBLICAI_API_KEY
        litellm-reka:
          vendor: reka
          base_url: https://api.reka.ai/v1
          api_key_env: REKA_API_KEY
        litellm-sambanova:
          vendor: sambanova
          base_url: https://api.sambanova.ai/v1
          api_key_env: SAMBANOVA_API_KEY
        litellm-sarvam:
          vendor: sarvam
          base_url: https://api.sarvam.ai/v2
          api_key_env: SARVAM_API_KEY
        litellm-scaleway:
          vendor: scaleway
          base_url: https://api.scaleway.ai/v1
          api_key_env: SCW_SECRET_KEY
        litellm-tencent:
          vendor: tencent
          base_url: https://tokenhub-intl.tencentcloudmaas.com/v1
          api_key_env: TENCENT_API_KEY
        litellm-veniceai:
          vendor: veniceai
          base_url: https://api.venice.ai/api/v1
          api_key_env: VENICE_AI_API_KEY
        litellm-vercel-ai-gateway:
          vendor: vercel_ai_gateway
          base_url: https://ai-gateway.vercel.sh/v1
          api_key_env: VERCEL_AI_GATEWAY_API_KEY
        litellm-volcengine:
          vendor: volcengine
          base_url: https://ark.cn-beijing.volces.com/api/v3
          api_key_env: VOLCENGINE_API_KEY
        litellm-wandb:
          vendor: wandb
          base_url: https://api.inference.wandb.ai/v1
          api_key_env: WANDB_API_KEY
        litellm-xiaomi-mimo:
          vendor: xiaomi_mimo
          base_url: https://api.xiaomimimo.com/v1
          api_key_env: XIAOMI_MIMO_API_KEY
