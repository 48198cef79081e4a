# It can be applied beside a running worker: its workload's name is different.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [job.yaml, claim.yaml]
components: [../pod]
