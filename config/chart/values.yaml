# As a dependency, this chart makes the RBAC and the policy, and lends its named templates to your Deployment.
# With `webhook.image` set, it installs that webhook too.

# One string, or {repository, tag}. The default is certkeel at the chart's appVersion.
image: null

# Installs the controller instead. From below it takes only `extraArgs`, `securityContext`, `policy.enabled` and the monitoring.
controller:
  enabled: false
  # Empty for the whole cluster.
  namespaces: []
  # Serves cert-manager's Certificates and Issuers, on a cluster that has no cert-manager.
  certificates: false
  # Where the CAs of ClusterIssuers are.
  clusterResourceNamespace: cert-manager
  # With `certificates`, gives Certificates and Issuers to the roles view, edit and admin, as cert-manager does.
  aggregateClusterRoles: false
  # For webhooks that another tool manages: ignore, monitor or assist.
  unmanaged: ignore
  # Only monitors, with no right to any Secret.
  readOnly: false
  replicaCount: 2
  resources: {}
  nodeSelector: {kubernetes.io/os: linux}
  tolerations: []
  affinity: {}
  # The default spreads the replicas over nodes where it can.
  topologySpreadConstraints: []
  priorityClassName: ""
  # A list such as [{name: my-registry}].
  imagePullSecrets: []
  podLabels: {}
  podAnnotations: {}
  # Set minAvailable or maxUnavailable. The default is maxUnavailable: 1.
  podDisruptionBudget:
    enabled: true

# The webhook's Service, service account and workload. The default for each is the release's name.
service: ""
serviceAccount: ""
workload: {resource: deployments, name: ""}
# The default is <service>-tls.
secret: ""

# Names of the objects whose caBundle certkeel keeps.
validating: []
mutating: []
crds: []
apiServices: []

# The port on which the webhook serves TLS.
port: 8443
# For a webhook that speaks plain HTTP on loopback: its port. certkeel then ends TLS on `port`.
forwardPort: 0
healthPort: 9797
# Turn it off if the Pods also back another Service.
readinessProbe: true
# Rolls the workload if a Pod serves an old leaf for this long, or `never`. It needs the policy.
restartAfter: 1h
adopt: false
injectOnly: false
caSecret: ""
# More flags of `certkeel run`, such as --cert-lifetime=30d.
extraArgs: []
resources:
  requests: {cpu: 5m, memory: 16Mi}
  limits: {memory: 64Mi}
securityContext:
  allowPrivilegeEscalation: false
  capabilities: {drop: [ALL]}
  readOnlyRootFilesystem: true
  runAsNonRoot: true
  runAsUser: 65532
  seccompProfile: {type: RuntimeDefault}

policy:
  # Needs Kubernetes 1.30.
  enabled: true
  # Resources that the application itself writes with the same service account, such as pods or secrets.
  except: []

# Both need the Prometheus operator's CRDs. `labels` are those by which Prometheus selects them.
podMonitor:
  enabled: false
  labels: {}
  # The webhook's Pods. The default is app.kubernetes.io/instance with the release's name.
  podLabels: {}
prometheusRule:
  enabled: false
  labels: {}

webhook:
  image: ""
  command: []
  args: []
  replicas: 2
  # Where it reads tls.crt and tls.key.
  certDir: /certs
  # Seconds that a stopping Pod goes on serving while the Service forgets it. Needs Kubernetes 1.30; 0 turns it off.
  stopDelay: 3
  # With rules, the chart also makes a ValidatingWebhookConfiguration that is named after the Service.
  path: /validate
  rules: []
  namespaceSelector: {}
