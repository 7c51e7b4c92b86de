{{- $files := include "parl.kafkaFiles" . | fromYaml }}
{{- range $name, $service := include "parl.services" . | fromYaml }}
{{- $who := list $ $name }}
{{- $port := ternary 8080 9464 (eq $name "gateway") }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $service.fullName }}
  labels: {{- include "parl.labels" $who | nindent 4 }}
spec:
  {{- if eq $name "operator" }}
  {{- /* Two at once would both act on each change. */}}
  replicas: {{ min $service.replicas 1 }}
  strategy: {type: Recreate}
  {{- else }}
  {{- if not $service.scales }}
  replicas: {{ int $service.replicas }}
  {{- end }}
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  {{- end }}
  selector:
    matchLabels: {{- include "parl.selector" $who | nindent 6 }}
  template:
    metadata:
      labels: {{- merge (include "parl.labels" $who | fromYaml) $service.podLabels | toYaml | nindent 8 }}
      {{- $scrape := dict "prometheus.io/scrape" "true" "prometheus.io/port" (toString $port) }}
      annotations: {{- mergeOverwrite $scrape $service.podAnnotations | toYaml | nindent 8 }}
    spec:
      {{- if eq $name "operator" }}
      serviceAccountName: {{ $service.fullName }}
      {{- else }}
      automountServiceAccountToken: false
      {{- with $service.serviceAccountName }}
      serviceAccountName: {{ quote . }}
      {{- end }}
      {{- end }}
      enableServiceLinks: false
      {{- /* The drain, then a last commit and leaving the group. */}}
      terminationGracePeriodSeconds: {{ add $.Values.drainSeconds 20 }}
      imagePullSecrets: {{ toJson $.Values.image.pullSecrets }}
      nodeSelector: {{ toJson $service.nodeSelector }}
      tolerations: {{ toJson $service.tolerations }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "parl.selector" $who | nindent 14 }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: {{ $name }}
          image: {{ printf "%s:%s" (required "set image.repository" $.Values.image.repository) ($.Values.image.tag | default $.Chart.AppVersion) | quote }}
          imagePullPolicy: {{ $.Values.image.pullPolicy }}
          args: [serve, {{ $name }}]
          env: {{- include "parl.env" (list $ $name $service) | trim | nindent 12 }}
          ports:
            - {name: http, containerPort: {{ $port }}}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 90
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            {{- /* A kill leaves writes in doubt, so only a long stall earns one. */}}
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          {{- if eq $name "gateway" }}
          {{- /* It goes on accepting until the Service has stopped sending to it. */}}
          lifecycle:
            preStop:
              exec: {command: [sleep, "5"]}
          {{- end }}
          resources: {{ toJson $service.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            {{- if eq $name "executor-wasm" }}
            - {name: snapshots, mountPath: /dev/shm}
            {{- end }}
            {{- if $files }}
            - {name: kafka, mountPath: /etc/parl/kafka, readOnly: true}
            {{- end }}
      volumes:
        - {name: tmp, emptyDir: {}}
        {{- if eq $name "executor-wasm" }}
        - {name: snapshots, emptyDir: {medium: Memory}}
        {{- end }}
        {{- if $files }}
        - name: kafka
          projected:
            sources:
              {{- range $file, $secret := $files }}
              - secret:
                  name: {{ quote $secret.name }}
                  items: [{key: {{ quote $secret.key }}, path: {{ $file }}.pem}]
              {{- end }}
        {{- end }}
{{- end }}
