{{- with (include "parl.services" . | fromYaml).operator }}
{{- $labels := include "parl.labels" (list $ "operator") | nindent 4 }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ .fullName }}
  labels: {{- $labels }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ .fullName }}
  labels: {{- $labels }}
rules:
  - {apiGroups: [parl.internal], resources: [parlagents], verbs: [get, list, watch, patch]}
  - {apiGroups: [parl.internal], resources: [parlagents/status], verbs: [patch]}
  - {apiGroups: [""], resources: [configmaps], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ .fullName }}
  labels: {{- $labels }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ .fullName }}}
subjects:
  - {kind: ServiceAccount, name: {{ .fullName }}, namespace: {{ quote $.Release.Namespace }}}
{{- end }}
