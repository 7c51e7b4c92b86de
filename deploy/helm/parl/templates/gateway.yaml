{{- with (include "parl.services" . | fromYaml).gateway }}
apiVersion: v1
kind: Service
metadata:
  name: {{ .fullName }}
  labels: {{- include "parl.labels" (list $ "gateway") | nindent 4 }}
spec:
  selector: {{- include "parl.selector" (list $ "gateway") | nindent 4 }}
  ports:
    - {name: http, port: 8080, targetPort: http}
{{- end }}
