# What `--aggregate-roles` adds: the rights on Certificates and Issuers that cert-manager gives to users.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: certkeel-controller.certkeel-system.certificates.view
  labels:
    certkeel.io/component: certificates
    rbac.authorization.k8s.io/aggregate-to-view: "true"
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
    rbac.authorization.k8s.io/aggregate-to-admin: "true"
rules:
  - {apiGroups: [cert-manager.io], resources: [certificates, issuers], verbs: [get, list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: certkeel-controller.certkeel-system.certificates.edit
  labels:
    certkeel.io/component: certificates
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
    rbac.authorization.k8s.io/aggregate-to-admin: "true"
rules:
  - {apiGroups: [cert-manager.io], resources: [certificates, issuers], verbs: [create, delete, deletecollection, patch, update]}
  # `cmctl renew` asks for a renewal in the status.
  - {apiGroups: [cert-manager.io], resources: [certificates/status], verbs: [update]}
