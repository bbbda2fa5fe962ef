{{- $metrics := dict "app.kubernetes.io/component" "metrics" -}}
apiVersion: v1
kind: Service
{{ include "unmoor.metadata" (dict "root" . "suffix" "metrics" "labels" $metrics) }}
spec:
  clusterIP: None
  selector:
    {{- include "unmoor.selector" . | nindent 4 }}
  ports:
    - name: metrics
      port: 9558
      targetPort: metrics
{{- with .Values.monitoring.serviceMonitor }}
{{- if .enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
{{ include "unmoor.metadata" (dict "root" $ "labels" .labels) }}
spec:
  selector:
    matchLabels:
      {{- toYaml (merge (include "unmoor.selector" $ | fromYaml) $metrics) | nindent 6 }}
  endpoints:
    - port: metrics
      interval: {{ .interval }}
      {{- /* The label `namespace` is the Cluster's, not the coordinator's. */}}
      honorLabels: true
{{- end }}
{{- end }}
{{- with .Values.monitoring.prometheusRule }}
{{- if .enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
{{ include "unmoor.metadata" (dict "root" $ "labels" .labels) }}
spec:
  {{- $.Files.Get "files/alerts.yaml" | trim | nindent 2 }}
{{- end }}
{{- end }}
{{- with .Values.monitoring.dashboard }}
{{- if .enabled }}
---
apiVersion: v1
kind: ConfigMap
{{ include "unmoor.metadata" (dict "root" $ "suffix" "dashboard" "labels" .labels) }}
data:
  unmoor.json: {{ $.Files.Get "files/dashboard.json" | quote }}
{{- end }}
{{- end }}
