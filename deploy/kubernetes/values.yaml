# Values for a secured fleet. Change the addresses, and make the Secrets that they name.
image: {repository: registry.example.com/shop, tag: "1"}
kafka:
  brokers: kafka-0.example.com:9093,kafka-1.example.com:9093
  securityProtocol: SASL_SSL
  username: {name: kafka, key: username}
  password: {name: kafka, key: password}
  ca: {name: kafka, key: ca.crt}
redis:
  url: redis+cluster://redis.example.com:6379
  password: {name: redis, key: password}
jwtSecret: {name: parl, key: jwt-secret}
settings:
  retention_ms: 86400000
  tenants:
    acme: {max_runs: 100}
autoscaling: {enabled: true}
services:
  planner:
    settings: {model: gpt-5}
    secrets:
      PARL_MODEL_API_KEY: {name: parl, key: model-api-key}
  executor-python: {app: shop}
