apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: parlagents.parl.internal
spec:
  group: parl.internal
  scope: Namespaced
  names: {kind: ParlAgent, plural: parlagents, singular: parlagent}
  versions:
    - name: v1
      served: true
      storage: true
      subresources:
        status: {}
      additionalPrinterColumns:
        - {name: Version, type: string, jsonPath: .spec.version}
        - {name: Weight, type: integer, jsonPath: .spec.weight}
        - {name: Phase, type: string, jsonPath: .status.phase}
        - {name: Message, type: string, jsonPath: .status.message}
      schema:
        openAPIV3Schema:
          type: object
          description: A version of a WASM agent, and its share of the agent's new runs.
          required: [spec]
          properties:
            spec:
              type: object
              required: [version]
              x-kubernetes-validations:
                - rule: "has(self.agent) ? has(oldSelf.agent) && self.agent == oldSelf.agent : !has(oldSelf.agent)"
                  message: agent can't change; make another resource
              properties:
                agent:
                  type: string
                  description: The agent's name, if it is not this resource's.
                  maxLength: 128
                module:
                  type: object
                  description: Leave it out for a version that is already deployed.
                  properties:
                    configMap:
                      type: object
                      description: A key of a ConfigMap's binaryData, which holds up to 1 MiB.
                      required: [name, key]
                      properties:
                        name: {type: string, minLength: 1}
                        key: {type: string, minLength: 1}
                    url: {type: string, pattern: "^https?://"}
                    sha256: {type: string, pattern: "^[0-9a-f]{64}$"}
                  x-kubernetes-validations:
                    - rule: has(self.configMap) != has(self.url)
                      message: give either configMap or url
                    - rule: "!has(self.url) || has(self.sha256)"
                      message: a url needs its file's sha256
                version:
                  type: string
                  description: Its module, tools and limits never change once it is deployed.
                  pattern: "^[A-Za-z0-9][A-Za-z0-9_.+-]*$"
                  maxLength: 64
                weight:
                  type: integer
                  description: Its percentage of new runs. Under 100, it is a canary.
                  default: 100
                  minimum: 0
                  maximum: 100
                tools:
                  type: array
                  description: The only tools that it may call. Defaults to the main version's.
                  items: {type: string}
                limits:
                  type: object
                  description: Each defaults to the main version's, or else to the fleet's.
                  properties:
                    maxExecTimeMs: {type: integer, minimum: 1}
                    wasmMemoryLimitMb: {type: integer, minimum: 1, maximum: 4096}
            status:
              type: object
              properties:
                phase: {type: string, enum: [Deployed, Pending, Failed]}
                message: {type: string}
                created:
                  type: boolean
                  description: This resource first deployed the agent, so deleting it removes that.
                observedGeneration: {type: integer}
                conditions:
                  type: array
                  items:
                    type: object
                    properties:
                      type: {type: string}
                      status: {type: string}
                      reason: {type: string}
                      message: {type: string}
                      observedGeneration: {type: integer}
                      lastTransitionTime: {type: string, format: date-time}
