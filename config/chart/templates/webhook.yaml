{{- if .Values.webhook.image }}
{{- $service := include "certkeel.service" . | quote }}
{{- $namespace := quote .Release.Namespace }}
{{- $labels := dict "app.kubernetes.io/instance" .Release.Name | toJson }}
apiVersion: v1
kind: ServiceAccount
metadata: {name: {{ include "certkeel.serviceAccount" . | quote }}, namespace: {{ $namespace }}}
---
apiVersion: v1
kind: Service
metadata: {name: {{ $service }}, namespace: {{ $namespace }}}
spec:
  selector: {{ $labels }}
  ports:
    - {name: https, port: 443, targetPort: {{ int .Values.port }}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: {{ .Values.workload.name | default .Release.Name | quote }}, namespace: {{ $namespace }}}
spec:
  replicas: {{ int .Values.webhook.replicas }}
  strategy:
    rollingUpdate: {maxUnavailable: 0}
  selector: {matchLabels: {{ $labels }}}
  template:
    metadata: {labels: {{ $labels }}}
    spec:
      serviceAccountName: {{ include "certkeel.serviceAccount" . | quote }}
      initContainers:
        {{- include "certkeel.sidecar" . | nindent 8 }}
      containers:
        - name: webhook
          image: {{ quote .Values.webhook.image }}
          {{- with .Values.webhook.command }}
          command: {{ toJson . }}
          {{- end }}
          {{- with .Values.webhook.args }}
          args: {{ toJson . }}
          {{- end }}
          {{- with .Values.webhook.stopDelay }}
          lifecycle: {preStop: {sleep: {seconds: {{ int . }}}}}
          {{- end }}
          securityContext: {{ toJson .Values.securityContext }}
          {{- if not .Values.forwardPort }}
          volumeMounts:
            - {name: certkeel, mountPath: {{ quote .Values.webhook.certDir }}, readOnly: true}
      volumes:
        {{- include "certkeel.volume" . | nindent 8 }}
          {{- end }}
{{- with .Values.webhook.rules }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {name: {{ $service }}}
webhooks:
  - name: {{ printf "%s.%s.svc" (include "certkeel.service" $) $.Release.Namespace | quote }}
    admissionReviewVersions: [v1]
    sideEffects: None
    clientConfig:
      service: {name: {{ $service }}, namespace: {{ $namespace }}, path: {{ quote $.Values.webhook.path }}}
    rules: {{ toJson . }}
    {{- $others := dict "key" "kubernetes.io/metadata.name" "operator" "NotIn" "values" (list $.Release.Namespace "kube-system") }}
    namespaceSelector: {{ $.Values.webhook.namespaceSelector | default (dict "matchExpressions" (list $others)) | toJson }}
{{- end }}
{{- end }}
