# The settings and the restricted container common to the worker, the server and the replay Job.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
configMapGenerator:
  - name: modsieve
    literals:
      - MODSIEVE_BOOTSTRAP_SERVERS=kafka.kafka.svc.cluster.local:9092
      - MODSIEVE_GROUP_ID=modsieve
      - MODSIEVE_INPUT_TOPIC=posts
      - MODSIEVE_OUTPUT_TOPIC=verdicts
      - MODSIEVE_REVIEW_TOPIC=review
      - MODSIEVE_DEAD_LETTER_TOPIC=dead-letters
      - MODSIEVE_POLICY=default
      - MODSIEVE_HTTP_PORT=8080
labels:
  - pairs: {app.kubernetes.io/name: modsieve}
    includeTemplates: true
patches:
  - target: {kind: Deployment|Job}
    path: pod.yaml
