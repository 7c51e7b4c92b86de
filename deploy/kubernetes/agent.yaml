# kubectl create configmap concierge-v1 --from-file=agent.wasm=build/concierge.wasm
# kubectl apply -f agent.yaml
apiVersion: parl.internal/v1
kind: ParlAgent
metadata:
  name: concierge
spec:
  module:
    configMap: {name: concierge-v1, key: agent.wasm}
  version: v1
  weight: 100
  tools: [weather, search_shop]
  limits: {maxExecTimeMs: 200, wasmMemoryLimitMb: 64}
