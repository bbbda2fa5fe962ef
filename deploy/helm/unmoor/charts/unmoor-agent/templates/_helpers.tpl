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
