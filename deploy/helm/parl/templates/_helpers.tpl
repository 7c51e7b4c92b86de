{{/* The enabled services, each with the defaults filled in, as YAML. */}}
{{- define "parl.services" -}}
{{- $all := dict }}
{{- range $name, $own := .Values.services }}
{{- $service := mergeOverwrite (deepCopy $.Values.defaults) (deepCopy $own) }}
{{- if $service.enabled }}
{{- $fullName := printf "%s-%s" ($.Release.Name | trunc 47 | trimSuffix "-") $name }}
{{- $scales := and $.Values.autoscaling.enabled (gt (int $service.maxReplicas) 0) }}
{{- $_ := set $all $name (mergeOverwrite $service (dict "fullName" $fullName "scales" $scales)) }}
{{- end }}
{{- end }}
{{- toYaml $all }}
{{- end }}

{{/* These two take a list: the root, and the service's name. */}}
{{- define "parl.selector" -}}
app.kubernetes.io/name: parl
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{- define "parl.labels" -}}
{{ include "parl.selector" . }}
app.kubernetes.io/managed-by: {{ (first .).Release.Service }}
{{- end }}

{{/* The certificates that Kafka needs, by their setting's middle word, as YAML. */}}
{{- define "parl.kafkaFiles" -}}
{{- $files := dict }}
{{- range $file, $secret := pick .Values.kafka "ca" "cert" "key" }}
{{- if $secret }}{{ $_ := set $files $file $secret }}{{ end }}
{{- end }}
{{- toYaml $files }}
{{- end }}

{{/* A container's variables. It takes the root, the service's name, and the service. */}}
{{- define "parl.env" -}}
{{- $root := index . 0 }}{{ $name := index . 1 }}{{ $service := index . 2 }}
{{- $values := $root.Values }}
{{- if regexMatch "://[^/]*:[^/]*@" $values.redis.url }}
{{- fail "redis.url holds a password; put it in a Secret, and name that in redis.password" }}
{{- end }}
{{- $settings := mergeOverwrite (dict "log_format" "json") (deepCopy $values.settings) (deepCopy $service.settings) }}
{{- $ours := dict
  "kafka" (required "set kafka.brokers" $values.kafka.brokers)
  "kafka_security_protocol" $values.kafka.securityProtocol
  "kafka_sasl_mechanism" $values.kafka.saslMechanism
  "redis" (required "set redis.url" $values.redis.url)
  "topic_prefix" $values.topicPrefix
  "drain_timeout_ms" (mul $values.drainSeconds 1000)
  "metrics_host" "0.0.0.0" "metrics_port" 9464
  "gateway_host" "0.0.0.0" "gateway_port" 8080
  "operator_namespace" $root.Release.Namespace }}
{{- range $file, $_ := include "parl.kafkaFiles" $root | fromYaml }}
{{- $_ := set $ours (printf "kafka_%s_file" $file) (printf "/etc/parl/kafka/%s.pem" $file) }}
{{- end }}
{{- range $key, $_ := $settings }}
{{- if hasKey $ours $key }}
{{- fail (printf "settings.%s is the chart's to set; see its values.yaml" $key) }}
{{- else if regexMatch "_(password|secret|api_key)$" $key }}
{{- fail (printf "settings.%s is a secret; name its Secret under secrets, as PARL_%s" $key (upper $key)) }}
{{- end }}
{{- end }}
{{- $env := mergeOverwrite (dict "XDG_CACHE_HOME" "/tmp/cache") (deepCopy $values.env) (deepCopy $service.env) }}
{{- range $key, $value := merge $ours $settings }}
{{- $_ := set $env (printf "PARL_%s" (upper $key)) $value }}
{{- end }}
{{- $secrets := mergeOverwrite (dict
  "PARL_KAFKA_USERNAME" $values.kafka.username
  "PARL_KAFKA_PASSWORD" $values.kafka.password
  "PARL_REDIS_PASSWORD" $values.redis.password) (deepCopy $values.secrets) (deepCopy $service.secrets) }}
{{- if eq $name "gateway" }}
{{- if $values.jwtSecret }}{{ $_ := set $secrets "PARL_JWT_SECRET" $values.jwtSecret }}{{ end }}
{{- if not (or $secrets.PARL_JWT_SECRET $settings.jwks_url) }}
{{- fail "the gateway needs jwtSecret, or jwks_url among the settings" }}
{{- end }}
{{- end }}
{{- range $key, $value := $env }}
- name: {{ $key | quote }}
  {{- /* Kubernetes would expand $(NAME), and reads $$ as $. */}}
  value: {{ ternary $value (toJson $value) (kindIs "string" $value) | replace "$" "$$" | quote }}
{{- end }}
{{- range $key, $secret := $secrets }}
{{- if $secret }}
- name: {{ $key | quote }}
  valueFrom:
    secretKeyRef: {{ toJson $secret }}
{{- end }}
{{- end }}
{{- end }}
