{{- if .Values.standalone }}
{{- if .Values.namespace.create }}
{{ include "unmoor-agent.namespace" . }}
  annotations:
    {{- /* A cluster that manages itself has the coordinator in it too. */}}
    helm.sh/resource-policy: keep
---
{{- end }}
{{ include "unmoor-agent.objects" . }}
{{- end }}
