apiVersion: v2
name: certkeel
description: TLS certificates for a Kubernetes webhook, rotated without a failed request
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.29.0-0"
