# docs/deployment.md explains these. No secret is a value: each is the `name` and `key` of a Secret.

image:
  repository: ""  # Required: PARL's image with your project in /app.
  tag: ""  # Defaults to the chart's appVersion.
  pullPolicy: IfNotPresent
  pullSecrets: []

kafka:
  brokers: ""  # Required: host:port,host:port
  securityProtocol: PLAINTEXT  # Or SSL, SASL_PLAINTEXT, SASL_SSL.
  saslMechanism: SCRAM-SHA-512
  username: {}
  password: {}
  ca: {}
  cert: {}  # With `key`, for brokers that ask for a client's certificate.
  key: {}

redis:
  url: ""  # Required: redis://host:port, rediss://... or redis+cluster://...
  password: {}

jwtSecret: {}  # The gateway needs this, or jwks_url among the settings.

topicPrefix: parl
drainSeconds: 25  # How long a stopping pod has for its calls.
settings: {}  # Any of PARL's, for every service: {model: gpt-5, partitions: 16}.
env: {}  # More variables for every service: {AWS_REGION: eu-west-1}.
secrets: {}  # The same, from Secrets: {AWS_SECRET_ACCESS_KEY: {name: s3, key: secret}}.

# It needs KEDA in the cluster. The services that have a `maxReplicas` scale on their group's lag.
autoscaling:
  enabled: false

# A service takes from here what it doesn't set itself.
defaults:
  enabled: true
  replicas: 2
  lagPerReplica: 500
  settings: {}
  env: {}
  secrets: {}
  resources:
    requests: {cpu: 250m, memory: 256Mi}
  podLabels: {}
  podAnnotations: {}
  nodeSelector: {}
  tolerations: []
  serviceAccountName: ""

services:
  gateway: {}
  orchestrator:
    maxReplicas: 4  # Copies past the number of partitions get no work.
    lagPerReplica: 2000
  planner:
    maxReplicas: 4
    lagPerReplica: 200
  executor-python:
    maxReplicas: 4
    app: ""  # To scale it: the name of your parl.App.
  executor-http:
    enabled: false
    maxReplicas: 4
    app: tools.http  # The setting `name`, then the kind.
  executor-mcp:
    enabled: false
    maxReplicas: 4
    app: tools.mcp
  executor-wasm:
    maxReplicas: 4
    resources:
      requests: {cpu: 500m, memory: 1Gi}
  operator:
    replicas: 1
