{{- if .Values.dial.enabled }}
{{- $service := .Values.dial.service }}
{{- $issued := .Values.dial.tls.certManager }}
{{- if eq (empty .Values.dial.tls.secretName) (empty $issued.issuerRef) }}
{{- fail "dial.enabled needs exactly one of dial.tls.secretName and dial.tls.certManager.issuerRef" }}
{{- end -}}
apiVersion: v1
kind: Service
{{ include "unmoor.metadata" (dict "root" . "annotations" $service.annotations) }}
spec:
  {{- include "unmoor.pick" (list $service "type" "loadBalancerSourceRanges") | nindent 2 }}
  selector:
    {{- include "unmoor.selector" . | nindent 4 }}
  ports:
    - name: agents
      port: {{ $service.port }}
      targetPort: agents
{{- if $issued.issuerRef }}
{{- if not (or $issued.dnsNames $issued.ipAddresses) }}
{{- fail "set dial.tls.certManager.dnsNames or ipAddresses to what the agents dial" }}
{{- end }}
---
apiVersion: cert-manager.io/v1
kind: Certificate
{{ include "unmoor.metadata" (dict "root" .) }}
spec:
  secretName: {{ include "unmoor.name" . }}-tls
  {{- include "unmoor.pick" (list $issued "issuerRef" "dnsNames" "ipAddresses") | nindent 2 }}
  usages: [digital signature, server auth]
  privateKey:
    algorithm: ECDSA
    rotationPolicy: Always
{{- end }}
{{- end }}
