{{- /*
Gardener's machine controller has no deletion hook, but it takes a step only after it has stored
that step's marker in the Machine's status. So refusing that write holds the Machine.
*/}}
{{- if include "unmoor.onGardener" . }}
{{- $hook := print .Values.gardener.hookPrefix "/unmoor" }}
{{- $markers := list "Initiate VM deletion" }}
{{- if .Values.gardener.holdAttachments }}
{{- $markers = append $markers "Delete Volume Attachments" }}
{{- end }}
{{- $metadata := include "unmoor.metadata" (dict "root" . "suffix" "hold" "namespace" "") -}}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
{{ $metadata }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [machine.sapcloud.io]
        apiVersions: [v1alpha1]
        resources: [machines/status]
        operations: [UPDATE]
  matchConditions:
    - name: deleting
      expression: has(oldObject.metadata.deletionTimestamp)
    - name: hooked
      expression: has(oldObject.metadata.annotations) && {{ squote $hook }} in oldObject.metadata.annotations
  variables:
    - name: stored
      expression: oldObject.?status.?lastOperation.?description.orValue('')
    - name: next
      expression: object.?status.?lastOperation.?description.orValue('')
  validations:
    {{- /* The message must have no marker in it: the controller copies errors into the status. */}}
    {{- range $markers }}
    - expression: variables.stored.contains({{ squote . }}) || !variables.next.contains({{ squote . }})
      reason: Forbidden
      message: Unmoor holds this Machine until its volumes have left. See `kubectl unmoor explain`, or remove the annotation {{ $hook }}
    {{- end }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
{{ $metadata }}
spec:
  policyName: {{ (fromYaml $metadata).metadata.name }}
  validationActions: [Deny]
  {{- with .Values.watchNamespace }}
  matchResources:
    namespaceSelector:
      matchLabels:
        kubernetes.io/metadata.name: {{ quote . }}
  {{- end }}
{{- end }}
