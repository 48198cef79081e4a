apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../../replay]
components: [../../components/policy-configmap]
images:
  - {name: modsieve, newName: registry.example.com/modsieve}
configMapGenerator:
  - name: modsieve
    behavior: merge
    literals:
      - MODSIEVE_BOOTSTRAP_SERVERS=kafka.kafka.svc.cluster.local:9092
  - name: modsieve-policy
    files: [policy.toml]
