# Prometheus rules. They expect the labels `namespace`, `job` and `pod`, and the controller's own `namespace` with
# `service` or `certificate`; docs/alerts.md says what to do.
groups:
  - name: certkeel
    rules:
      - alert: CertkeelCertificateExpiring
        # Halfway from the renewal time to the end, so that it fits any lifetime.
        expr: |
          time() > (certkeel_served_certificate_renewal_timestamp_seconds + certkeel_served_certificate_expiry_timestamp_seconds) / 2
          and certkeel_served_certificate_expiry_timestamp_seconds > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ or $labels.certificate $labels.service $labels.pod }} serves a certificate whose renewal is long overdue"
      - alert: CertkeelCertificateStale
        expr: certkeel_served_certificate_stale == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ or $labels.certificate $labels.service $labels.pod }} does not serve the certificate that is in the Secret"
      - alert: CertkeelNoLeader
        expr: sum by (namespace, job) (certkeel_leader) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "No replica of {{ $labels.job }} holds the Lease"
      - alert: CertkeelNotReady
        expr: max by (namespace, job, service, certificate) (certkeel_ready) == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The Ready condition of {{ or $labels.certificate $labels.service $labels.job }} is false"
      - alert: CertkeelDegraded
        expr: max by (namespace, job, service, certificate, reason) (certkeel_degraded) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ or $labels.certificate $labels.service $labels.job }} is degraded: {{ $labels.reason }}"
      - alert: CertkeelCertificateNotReady
        expr: max by (namespace, job, certificate) (certkeel_certificate_ready) == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Certificate {{ $labels.certificate }} is not Ready"
      - alert: CertkeelCertificateRefused
        expr: max by (namespace, job, certificate) (certkeel_certificate_refused) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "certkeel does not renew Certificate {{ $labels.certificate }}"
      - alert: CertkeelCertificateNotRenewed
        # A root's successor is announced for half of the renewal window, so this waits for three quarters.
        expr: |
          time() > (certkeel_certificate_renewal_timestamp_seconds + 3 * certkeel_certificate_expiry_timestamp_seconds) / 4
          and certkeel_certificate_expiry_timestamp_seconds > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The renewal of Certificate {{ $labels.certificate }} is long overdue"
      - alert: CertkeelStandingBack
        expr: max by (namespace, job) (certkeel_certificates_standing_back) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job }} renews no Certificate, since cert-manager seems to be installed"
      - alert: CertkeelWebhookFailing
        expr: max by (namespace, service, url) (certkeel_webhook_state{state="Failing"}) == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Calls to the webhook {{ $labels.service }}{{ $labels.url }} fail"
      - alert: CertkeelWebhookAtRisk
        expr: max by (namespace, service, url) (certkeel_webhook_state{state="Warning"}) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The webhook {{ $labels.service }}{{ $labels.url }} works, and has a certificate that ends soon or a stale Pod"
      - alert: CertkeelErrors
        expr: sum by (namespace, job, operation) (rate(certkeel_errors_total[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.operation }} keeps failing in {{ $labels.job }}"
      - alert: CertkeelGone
        # It ends by itself a day after an uninstall.
        expr: |
          max by (namespace, job) (max_over_time(certkeel_build_info[1d]))
          unless max by (namespace, job) (certkeel_build_info)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Every replica of {{ $labels.job }} is gone, so nothing is rotated"
