apiVersion: apps/v1
kind: Deployment
metadata: {name: cluster-autoscaler, namespace: kube-system}
spec:
  selector:
    matchLabels: {app: cluster-autoscaler}
  template:
    metadata:
      labels: {app: cluster-autoscaler}
    spec:
      containers:
        - name: main
          image: registry.example/autoscaling/cluster-autoscaler:v1.34.0
          env:
            - {name: AWS_REGION, value: eu-west-1}
            - {name: AWS_SECRET_ACCESS_KEY, value: hunter2}
            - {name: CLUSTER, value: prod}
          command:
            - ./cluster-autoscaler
            - --v=4
            - --cloud-provider=aws
            - --nodes=2:10:prod-on-demand
            - --node-group-auto-discovery=asg:tag=k8s.io/cluster-autoscaler/enabled,cluster=$(CLUSTER)
            - --expander=priority,random
            - --balance-similar-node-groups
            - --skip-nodes-with-local-storage=false
            - --scale-down-unneeded-time=5m0s
            - --cores-total=0:640
            - --startup-taint=example.com/warming
            - --scale-down-unneded-time=1m
---
apiVersion: v1
kind: ConfigMap
metadata: {name: cluster-autoscaler-priority-expander, namespace: kube-system}
data:
  priorities: |-
    10:
      - .*
    50:
      - .*-spot-(a|b)$
---
apiVersion: v1
kind: ConfigMap
metadata: {name: cluster-autoscaler-status, namespace: kube-system}
data:
  status: |
    autoscalerStatus: Running
    nodeGroups:
    - name: prod-on-demand
    - name: prod-spot-a
