# A webhook with no trace of certkeel, for the demo. Its Pod cannot start until the Secret exists.
apiVersion: v1
kind: Service
metadata: {name: plain-webhook, namespace: default}
spec:
  selector: {app: plain-webhook}
  ports: [{port: 443, targetPort: 8443}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: plain-webhook, namespace: default}
spec:
  selector:
    matchLabels: {app: plain-webhook}
  template:
    metadata:
      labels: {app: plain-webhook}
    spec:
      containers:
        - name: webhook
          image: test-webhook:1
          args: [--tls-cert-file=/certs/tls.crt, --tls-key-file=/certs/tls.key]
          readinessProbe: {tcpSocket: {port: 8443}, periodSeconds: 1}
          volumeMounts: [{name: certs, mountPath: /certs}]
      volumes: [{name: certs, secret: {secretName: plain-webhook-tls}}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {name: plain-webhook}
webhooks:
  - name: plain.example.com
    admissionReviewVersions: [v1]
    sideEffects: None
    clientConfig:
      service: {name: plain-webhook, namespace: default}
    rules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [configmaps]}
    objectSelector:
      matchLabels: {checked-by: plain-webhook}
