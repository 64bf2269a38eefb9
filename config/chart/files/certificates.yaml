# What `--certificates` adds to controller.yaml. The CRDs are not here, so no install replaces cert-manager's own.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: certkeel-controller.certkeel-system.certificates, labels: {certkeel.io/component: certificates}}
rules:
  - {apiGroups: [cert-manager.io], resources: [clusterissuers], verbs: [list, watch]}
  - {apiGroups: [cert-manager.io], resources: [clusterissuers/status], verbs: [patch]}
  - {apiGroups: [apiextensions.k8s.io], resources: [customresourcedefinitions], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [cert-manager-controller], verbs: [list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: certkeel-controller.certkeel-system.certificates, labels: {certkeel.io/component: certificates}}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: certkeel-controller.certkeel-system.certificates}
subjects: [{kind: ServiceAccount, name: certkeel-controller, namespace: "certkeel-system"}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: certkeel-controller.certkeel-system.certificates.served, labels: {certkeel.io/component: certificates}}
rules:
  - {apiGroups: [cert-manager.io], resources: [certificates, issuers], verbs: [list, watch]}
  - {apiGroups: [cert-manager.io], resources: [certificates/status, issuers/status], verbs: [patch]}
---
# With a list of namespaces, this becomes a RoleBinding in each.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: certkeel-controller.certkeel-system.certificates.served, labels: {certkeel.io/component: certificates}}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: certkeel-controller.certkeel-system.certificates.served}
subjects: [{kind: ServiceAccount, name: certkeel-controller, namespace: "certkeel-system"}]
