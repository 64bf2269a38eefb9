apiVersion: v1
kind: Namespace
metadata:
  name: certkeel-example
  labels:
    pod-security.kubernetes.io/enforce: restricted
