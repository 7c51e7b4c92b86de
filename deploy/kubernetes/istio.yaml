# Callers that pin the version v2 get gateways of their own, so that a trial can't fill the others.
# The header goes on to the gateway, which runs that version. Everybody else gets the agent's
# weights. It is for the releases `parl` and `parl-canary`, in one namespace: see docs/deployment.md.
apiVersion: networking.istio.io/v1
kind: VirtualService
metadata:
  name: parl
spec:
  hosts: [parl-gateway]
  http:
    - name: canary
      match:
        - headers:
            x-parl-version: {exact: v2}
      route:
        - destination: {host: parl-canary-gateway, port: {number: 8080}}
      # A submit that is sent again with no Idempotency-Key is a second run.
      retries: {attempts: 0}
    - name: main
      route:
        - destination: {host: parl-gateway, port: {number: 8080}}
      retries: {attempts: 0}
