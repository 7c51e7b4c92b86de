{{- range $name, $service := omit (include "parl.services" . | fromYaml) "operator" }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ $service.fullName }}
  labels: {{- include "parl.labels" (list $ $name) | nindent 4 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- include "parl.selector" (list $ $name) | nindent 6 }}
{{- end }}
