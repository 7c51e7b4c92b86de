{{- $kafka := .Values.kafka }}
{{- $sasl := hasPrefix "SASL" $kafka.securityProtocol }}
{{- $secrets := include "parl.kafkaFiles" . | fromYaml }}
{{- if $sasl }}
{{- $_ := set $secrets "username" (required "SASL needs kafka.username" ($kafka.username | default nil)) }}
{{- $_ := set $secrets "password" (required "SASL needs kafka.password" ($kafka.password | default nil)) }}
{{- end }}
{{- if and .Values.autoscaling.enabled $secrets }}
apiVersion: keda.sh/v1alpha1
kind: TriggerAuthentication
metadata:
  name: {{ .Release.Name }}-kafka
  labels: {{- include "parl.labels" (list $ "scaling") | nindent 4 }}
spec:
  secretTargetRef:
    {{- range $parameter, $secret := $secrets }}
    - {parameter: {{ $parameter }}, name: {{ quote $secret.name }}, key: {{ quote $secret.key }}}
    {{- end }}
{{- end }}
{{- $groups := dict "orchestrator" "orchestrator" "planner" "planner" "executor-wasm" "agents" }}
{{- $mechanisms := dict "SCRAM-SHA-512" "scram_sha512" "SCRAM-SHA-256" "scram_sha256" "PLAIN" "plaintext" }}
{{- range $name, $service := include "parl.services" . | fromYaml }}
{{- if $service.scales }}
{{- $group := get $groups $name }}
{{- if not (hasPrefix "executor-" $name | or $group) }}
{{- fail (printf "%s reads no topic, so it can't have maxReplicas" $name) }}
{{- else if not $group }}
{{- $group = printf "executor.%s" (required (printf "to scale, set services.%s.app to its app's name" $name) $service.app) }}
{{- end }}
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: {{ $service.fullName }}
  labels: {{- include "parl.labels" (list $ $name) | nindent 4 }}
spec:
  scaleTargetRef: {name: {{ $service.fullName }}}
  {{- /* Never none: with no executor, a call fails after unserved_timeout_ms. */}}
  minReplicaCount: {{ max $service.replicas 1 }}
  maxReplicaCount: {{ max $service.maxReplicas $service.replicas }}
  triggers:
    - type: kafka
      metadata:
        bootstrapServers: {{ quote $kafka.brokers }}
        consumerGroup: {{ printf "%s.%s" $.Values.topicPrefix $group | quote }}
        lagThreshold: {{ int $service.lagPerReplica | quote }}
        offsetResetPolicy: earliest
        tls: {{ ternary "enable" "disable" (hasSuffix "SSL" $kafka.securityProtocol) }}
        sasl: {{ ternary (get $mechanisms $kafka.saslMechanism) "none" $sasl }}
      {{- if $secrets }}
      authenticationRef: {name: {{ $.Release.Name }}-kafka}
      {{- end }}
{{- end }}
{{- end }}
