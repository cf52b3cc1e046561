apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ebbtide.yaml
images:
  - name: registry.example/ebbtide
    # newName: the repository that you pushed the image to
