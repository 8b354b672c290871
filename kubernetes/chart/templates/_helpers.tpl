{{- define "gpuscale.image" -}}
{{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion | toString) | quote }}
{{- end }}

{{- define "gpuscale.labels" -}}
app.kubernetes.io/name: gpuscale
app.kubernetes.io/instance: {{ .Release.Name }}
{{- end }}

{{- define "gpuscale.confined" -}}
allowPrivilegeEscalation: false
readOnlyRootFilesystem: true
capabilities: {drop: [ALL]}
seccompProfile: {type: RuntimeDefault}
{{- end }}
