{{- $agent := .Subcharts.agent }}
{{- if $agent.Values.dial.coordinator }}
{{- fail "a ClusterResourceSet cannot tell an agent its cluster's name: for dial mode, install the chart unmoor-agent in each cluster" }}
{{- end }}
{{- if $agent.Values.drivers }}
{{- fail "set drivers, not agent.drivers: the coordinator and the agents must have the same profiles" }}
{{- end }}
{{- $_ := set $agent.Values "drivers" .Values.drivers }}
{{- $namespaces := ternary .Values.clusterNamespaces list (empty (include "unmoor.onGardener" .)) }}
{{- if and $namespaces (not .Values.tunnel.enabled) }}
{{- fail "the agents shipped to clusterNamespaces need tunnel.enabled: turn it on, or set clusterNamespaces to []" }}
{{- end }}

{{- /* Each is applied only when it changes, so an upgrade leaves the Namespace as it is. */}}
{{- $parts := list (list "agent" "unmoor-agent.objects") }}
{{- if $agent.Values.namespace.create }}
{{- $parts = prepend $parts (list "agent-namespace" "unmoor-agent.namespace") }}
{{- end }}

{{- $labels := dict "app.kubernetes.io/name" "unmoor-agent" }}
{{- $set := "agent" }}
{{- with .Values.watchFilter }}
{{- $_ := set $labels "cluster.x-k8s.io/watch-filter" . }}
{{- /* A set's selector cannot change, so another filter means another set. */}}
{{- $set = print "agent-" (sha256sum . | trunc 8) }}
{{- end }}

{{- /* Cluster API 1.9 and 1.10 serve only v1beta1. */}}
{{- $version := "addons.cluster.x-k8s.io/v1beta2" }}
{{- $older := "addons.cluster.x-k8s.io/v1beta1" }}
{{- if and (.Capabilities.APIVersions.Has $older) (not (.Capabilities.APIVersions.Has $version)) }}
{{- $version = $older }}
{{- end }}

{{- range $namespace := $namespaces }}
{{- if not (has $.Values.watchNamespace (list "" $namespace)) }}
{{- fail (printf "clusterNamespaces has %s, but watchNamespace is %s" $namespace $.Values.watchNamespace) }}
{{- end }}
{{- if and $.Values.rbac.secretNamespaces (not (has $namespace $.Values.rbac.secretNamespaces)) }}
{{- fail (printf "clusterNamespaces has %s, but rbac.secretNamespaces does not: its kubeconfigs could not be read" $namespace) }}
{{- end }}
{{- if and $agent.Values.namespace.create (eq $namespace $agent.Values.namespace.name) }}
{{- fail (printf "clusterNamespaces has %s, which is also agent.namespace.name: removing the agent from a cluster that manages itself would delete its Clusters. Choose another, or turn off agent.namespace.create" $namespace) }}
{{- end }}
{{- $common := dict "root" $ "namespace" $namespace "labels" $labels }}
{{- range $parts }}
---
apiVersion: v1
kind: ConfigMap
{{ include "unmoor.metadata" (merge (dict "suffix" (first .)) $common) }}
data:
  objects.yaml: |
    {{- include (last .) $agent | nindent 4 }}
{{- end }}
---
apiVersion: {{ $version }}
kind: ClusterResourceSet
{{ include "unmoor.metadata" (merge (dict "suffix" $set) $common) }}
spec:
  strategy: Reconcile
  clusterSelector:
    matchExpressions:
      - key: unmoor.dev/mode
        operator: Exists
    {{- with $.Values.watchFilter }}
    matchLabels:
      cluster.x-k8s.io/watch-filter: {{ quote . }}
    {{- end }}
  resources:
    {{- range $parts }}
    - kind: ConfigMap
      name: {{ include "unmoor.prefix" $ }}-{{ first . }}
    {{- end }}
    {{- with $.Values.extraClusterResources }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
{{- end }}
