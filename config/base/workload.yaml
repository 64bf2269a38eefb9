apiVersion: v1
kind: Service
metadata: {name: example-webhook, namespace: certkeel-example}
spec:
  selector: {app.kubernetes.io/name: example-webhook}
  ports:
    - {name: https, port: 443, targetPort: https}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: example-webhook, namespace: certkeel-example}
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxUnavailable: 0}
  selector:
    matchLabels: {app.kubernetes.io/name: example-webhook}
  template:
    metadata:
      labels: {app.kubernetes.io/name: example-webhook}
    spec:
      serviceAccountName: example-webhook
      containers:
        - name: webhook
          image: certkeel-example:dev # docker build --target example -t certkeel-example:dev .
          env:
            - {name: CERTKEEL_SERVICE, value: example-webhook}
            - {name: CERTKEEL_VALIDATING, value: example-webhook}
            - {name: CERTKEEL_MUTATING, value: example-webhook}
            - {name: CERTKEEL_CERT_DIR, value: /certs}
            - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
          ports:
            - {name: https, containerPort: 8443}
            - {name: certkeel, containerPort: 9797}
          # A startup probe's threshold is a timeout, and the first certificate has none.
          startupProbe: {httpGet: {path: /startupz, port: certkeel}, periodSeconds: 1, failureThreshold: 1000000}
          readinessProbe: {httpGet: {path: /readyz, port: certkeel}, periodSeconds: 5, timeoutSeconds: 5}
          livenessProbe: {httpGet: {path: /livez, port: certkeel}, periodSeconds: 20, timeoutSeconds: 5}
          # Lets the Service forget a Pod before it stops answering.
          lifecycle: {preStop: {sleep: {seconds: 3}}}
          resources:
            # The CPU request is the webhook's share of a busy node. With too little, admissions time out.
            requests: {cpu: 100m, memory: 16Mi}
            limits: {memory: 64Mi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            readOnlyRootFilesystem: true
            runAsNonRoot: true
            runAsUser: 65532
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - {name: certs, mountPath: /certs, readOnly: true}
      volumes:
        - name: certs
          secret: {secretName: example-webhook-tls, optional: true}
