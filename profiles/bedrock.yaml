# An overlay: the models of Amazon Bedrock, as the route "bedrock". Needs the "bedrock" extra.
plugins:
  - name: bedrock
    config:
      routes:
        bedrock:
          api_key_env: AWS_BEARER_TOKEN_BEDROCK
