{{- include "gpuwarden.refuseOldImage" . -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: gpuwarden
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "gpuwarden.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.replicas }}
  selector:
    matchLabels: {{- include "gpuwarden.selector" . | nindent 6 }}
  strategy:
    {{- if include "gpuwarden.mustStopFirst" . }}
    type: Recreate
    {{- else }}
    type: RollingUpdate
    {{- /* On the host's network, a new pod may have to wait for an old one's port. */}}
    rollingUpdate: {maxSurge: 1, maxUnavailable: {{ ternary 1 0 .Values.hostNetwork }}}
    {{- end }}
  template:
    metadata:
      {{- $labels := merge (include "gpuwarden.selector" . | fromYaml) (include "gpuwarden.labels" . | fromYaml) .Values.podLabels }}
      labels: {{- toYaml $labels | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: gpuwarden
      priorityClassName: {{ .Values.priorityClassName | default "gpuwarden" | quote }}
      terminationGracePeriodSeconds: 30
      {{- include "gpuwarden.pod" . | nindent 6 }}
      {{- if .Values.hostNetwork }}
      hostNetwork: true
      {{- end }}
      {{- with .Values.affinity }}
      affinity: {{- toYaml . | nindent 8 }}
      {{- end }}
      topologySpreadConstraints:
        {{- range list "kubernetes.io/hostname" "topology.kubernetes.io/zone" }}
        - topologyKey: {{ . }}
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels: {{- include "gpuwarden.selector" $ | nindent 14 }}
        {{- end }}
      containers:
        - name: gpuwarden
          {{- include "gpuwarden.container" . | nindent 10 }}
          args:
            - serve
            - --host=
            - --port={{ .Values.port }}
            - --namespace={{ .Release.Namespace }}
            - --log-level={{ .Values.logLevel }}
            - --drain=10s
            {{- with .Values.guardImage }}
            - --guard-image={{ . }}
            {{- end }}
            {{- range .Values.exemptNamespaces }}
            - --exempt={{ . }}
            {{- end }}
            {{- range .Values.exemptNamespaceLabels }}
            - --exempt-label={{ . }}
            {{- end }}
            {{- if .Values.certManager.enabled }}
            - --cert-dir=/etc/gpuwarden/tls
            {{- else }}
            - --cert-secret={{ include "gpuwarden.secret" . }}
            - --cert-host={{ include "gpuwarden.host" . }}
            {{- end }}
            {{- if .Values.clientCertificate.caConfigMap }}
            - --client-ca=/etc/gpuwarden/client/ca.crt
            {{- end }}
            {{- range .Values.clientCertificate.names }}
            - {{ printf "--client-name=%s" . | quote }}
            {{- end }}
          ports:
            - {name: https, containerPort: {{ .Values.port }}}
          # The server listens once it has its certificate, which may take the API server. From then on,
          # /healthz depends on nothing outside the process.
          startupProbe:
            httpGet: {path: /healthz, port: https, scheme: HTTPS}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 300
          livenessProbe:
            httpGet: {path: /healthz, port: https, scheme: HTTPS}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: https, scheme: HTTPS}
            periodSeconds: 5
            timeoutSeconds: 5
          resources: {{- toYaml .Values.resources | nindent 12 }}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            {{- if .Values.certManager.enabled }}
            - {name: tls, mountPath: /etc/gpuwarden/tls, readOnly: true}
            {{- end }}
            {{- if .Values.clientCertificate.caConfigMap }}
            - {name: client, mountPath: /etc/gpuwarden/client, readOnly: true}
            {{- end }}
      volumes:
        # In memory, because the private key passes through it.
        - name: tmp
          emptyDir: {medium: Memory, sizeLimit: 16Mi}
        {{- if .Values.certManager.enabled }}
        - name: tls
          secret: {secretName: {{ include "gpuwarden.secret" . }}}
        {{- end }}
        {{- with .Values.clientCertificate.caConfigMap }}
        - name: client
          configMap: {name: {{ quote . }}}
        {{- end }}
