# An overlay: adds the route "bedrock", for the models of Amazon Bedrock. Needs the "bedrock" extra.
plugins:
  - name: bedrock
    config:
      routes:
        bedrock:
          api_key_env: AWS_BEARER_TOKEN_BEDROCK
