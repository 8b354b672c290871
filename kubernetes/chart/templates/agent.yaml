{{- if .Values.agent.enabled }}
{{- $election := dict "kubernetes" (dict "namespace" .Release.Namespace "lease" .Release.Name) }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}
  namespace: {{ .Release.Namespace }}
data:
  # The agents reload it by themselves.
  rules.yaml: |
    {{- merge (dict "leader_election" $election) .Values.agent.rules | toYaml | nindent 4 }}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ .Release.Name }}
  namespace: {{ .Release.Namespace }}
  labels: &labels
    {{- include "gpuscale.labels" . | nindent 4 }}
    app.kubernetes.io/component: agent
spec:
  replicas: {{ .Values.agent.replicas }}
  serviceName: {{ .Release.Name }}
  podManagementPolicy: Parallel
  selector:
    matchLabels: *labels
  template:
    metadata:
      labels: *labels
    spec:
      serviceAccountName: {{ .Release.Name }}
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      securityContext: {runAsNonRoot: true, runAsUser: 65532, fsGroup: 65532}
      topologySpreadConstraints:
        - {maxSkew: 1, topologyKey: kubernetes.io/hostname, whenUnsatisfiable: ScheduleAnyway, labelSelector: {matchLabels: *labels}}
      containers:
        - name: agent
          image: {{ include "gpuscale.image" . }}
          command:
            - gpuscale
            - run
            - /etc/gpuscale/rules.d
            - --state-dir=/var/lib/gpuscale
            - --journal=/var/lib/gpuscale/journal.jsonl
            - --web.listen-address=:9446
          args: {{ toJson .Values.agent.args }}
          env: {{ toJson .Values.agent.env }}
          ports: [{name: metrics, containerPort: 9446}]
          livenessProbe: {httpGet: {path: /-/healthy, port: metrics}}
          readinessProbe: {httpGet: {path: /-/ready, port: metrics}}
          resources: {{ toJson .Values.agent.resources }}
          securityContext:
            {{- include "gpuscale.confined" . | nindent 12 }}
          volumeMounts:
            - {name: rules, mountPath: /etc/gpuscale/rules.d, readOnly: true}
            - {name: state, mountPath: /var/lib/gpuscale}
            {{- if .Values.agent.secretName }}
            - {name: secrets, mountPath: /etc/gpuscale/secrets, readOnly: true}
            {{- end }}
      volumes:
        - {name: rules, configMap: {name: {{ .Release.Name }}}}
        {{- with .Values.agent.secretName }}
        - {name: secrets, secret: {secretName: {{ quote . }}}}
        {{- end }}
        {{- if not .Values.agent.storage.size }}
        - {name: state, emptyDir: {}}
        {{- else }}
  volumeClaimTemplates:
    - metadata: {name: state}
      spec:
        accessModes: [ReadWriteOnce]
        resources: {requests: {storage: {{ quote .Values.agent.storage.size }}}}
        {{- with .Values.agent.storage.className }}
        storageClassName: {{ quote . }}
        {{- end }}
        {{- end }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}
  namespace: {{ .Release.Namespace }}
spec:
  clusterIP: None
  ports: [{name: metrics, port: 9446}]
  selector:
    {{- include "gpuscale.labels" . | nindent 4 }}
    app.kubernetes.io/component: agent
{{- end }}
