apiVersion: v2
name: ebbtide
description: A Kubernetes node autoscaler that explains every decision before it takes it
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.27.0-0"
keywords: [autoscaler, cluster-api, nodes]
