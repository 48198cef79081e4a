# SASL over TLS; list it after `tls`. Secret modsieve-sasl: username and password.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
configMapGenerator:
  - name: modsieve
    behavior: merge
    literals:
      - MODSIEVE_SECURITY_PROTOCOL=SASL_SSL
      - MODSIEVE_SASL_MECHANISM=SCRAM-SHA-512
      - MODSIEVE_SASL_PASSWORD_FILE=/mnt/sasl/password
patches:
  - target: {kind: Deployment|Job, labelSelector: app.kubernetes.io/name=modsieve}
    patch: |
      kind: Deployment
      apiVersion: apps/v1
      metadata: {name: any}
      spec:
        template:
          spec:
            containers:
              - name: modsieve
                env:
                  - name: MODSIEVE_SASL_USERNAME
                    valueFrom:
                      secretKeyRef: {name: modsieve-sasl, key: username}
                volumeMounts:
                  - {name: sasl, mountPath: /mnt/sasl, readOnly: true}
            volumes:
              - name: sasl
                secret: {secretName: modsieve-sasl, defaultMode: 0440}
