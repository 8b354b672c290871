{{- if .Values.exporter.enabled }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ .Release.Name }}-exporter
  namespace: {{ .Release.Namespace }}
  labels: &labels
    {{- include "gpuscale.labels" . | nindent 4 }}
    app.kubernetes.io/component: exporter
spec:
  selector:
    matchLabels: *labels
  template:
    metadata:
      labels: *labels
    spec:
      automountServiceAccountToken: false
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      nodeSelector: {{ toJson .Values.exporter.nodeSelector }}
      affinity: {{ toJson .Values.exporter.affinity }}
      tolerations: {{ toJson .Values.exporter.tolerations }}
      {{- with .Values.exporter.runtimeClassName }}
      runtimeClassName: {{ quote . }}
      {{- end }}
      containers:
        - name: exporter
          image: {{ include "gpuscale.image" . }}
          # Other processes cannot be seen from a container; pods come from the kubelet.
          command: [gpuscale-exporter, --no-collector.cgroups]
          args: {{ toJson .Values.exporter.args }}
          env:
            # Sees every GPU without being allocated one.
            - {name: NVIDIA_VISIBLE_DEVICES, value: all}
            - {name: NVIDIA_DRIVER_CAPABILITIES, value: utility}
          ports: [{name: metrics, containerPort: 9445}]
          # No readiness probe: an exporter whose GPUs are lost must still be scraped.
          livenessProbe: {httpGet: {path: /-/healthy, port: metrics}}
          resources: {{ toJson .Values.exporter.resources }}
          securityContext:
            # The kubelet's socket belongs to root.
            runAsUser: 0
            {{- include "gpuscale.confined" . | nindent 12 }}
          volumeMounts: [{name: pod-resources, mountPath: /var/lib/kubelet/pod-resources, readOnly: true}]
      volumes:
        - name: pod-resources
          hostPath: {path: {{ quote .Values.exporter.podResourcesPath }}}
{{- end }}
