{{/* An image reference. Takes a list: the chart's context and the program's name. */}}
{{- define "unmoor.image" -}}
{{- $context := first . -}}
{{- $image := $context.Values.image -}}
{{- $repository := $image.repository -}}
{{- if not $repository -}}
{{- $registry := required "set global.imageRegistry to where you pushed the images: make push REGISTRY=..." $context.Values.global.imageRegistry -}}
{{- $repository = printf "%s/%s" (trimSuffix "/" $registry) (last .) -}}
{{- end -}}
{{ $repository }}:{{ $image.tag | default $context.Chart.AppVersion }}{{ with $image.digest }}@{{ . }}{{ end }}
{{- end }}

{{/* Renders those of some values that are set. Takes a list: the values, then their names. */}}
{{- define "unmoor.pick" -}}
{{- $set := dict -}}
{{- range $name := rest . -}}
{{- with get (first $) $name }}{{ $_ := set $set $name . }}{{ end -}}
{{- end -}}
{{- with $set }}{{ toYaml . }}{{ end -}}
{{- end }}

{{- define "unmoor-agent.labels" -}}
app.kubernetes.io/name: unmoor-agent
app.kubernetes.io/part-of: unmoor
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
{{- end }}

{{/*
A pod's annotations. The value `drivers` travels in one, and is mounted from there: a change then
replaces the pods, each pod keeps the profiles that it began with, and no ConfigMap is left behind.
*/}}
{{- define "unmoor.podAnnotations" -}}
{{- $annotations := deepCopy (.Values.podAnnotations | default dict) -}}
{{- $names := list -}}
{{- range .Values.drivers -}}
{{- if has .name $names }}{{ fail (printf "drivers has the name %s twice: merge the two entries" .name) }}{{ end -}}
{{- $names = append $names .name -}}
{{- end -}}
{{- with .Values.drivers -}}
{{- $_ := set $annotations "unmoor.dev/driver-profiles" (toJson (dict "version" 1 "drivers" .)) -}}
{{- end -}}
{{- with $annotations }}{{ toYaml . }}{{ end -}}
{{- end }}

{{- define "unmoor.drivers.file" -}}
/etc/unmoor-drivers/drivers.yaml
{{- end }}

{{- define "unmoor.drivers.mount" -}}
name: unmoor-drivers
mountPath: {{ include "unmoor.drivers.file" . | dir }}
readOnly: true
{{- end }}

{{- define "unmoor.drivers.volume" -}}
name: unmoor-drivers
downwardAPI:
  items:
    - path: {{ include "unmoor.drivers.file" . | base }}
      fieldRef:
        fieldPath: metadata.annotations['unmoor.dev/driver-profiles']
{{- end }}
