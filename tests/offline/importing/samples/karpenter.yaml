apiVersion: karpenter.sh/v1
kind: NodePool
metadata:
  name: web
spec:
  weight: 20
  limits: {cpu: 200, memory: 800Gi, nodes: 40}
  disruption:
    consolidationPolicy: WhenEmpty
    consolidateAfter: 1h30m
    budgets:
      - nodes: 20%
      - {nodes: "0", reasons: [Underutilized, Drifted], schedule: 0 8 * * mon-fri, duration: 10h}
  template:
    metadata:
      labels: {team: shop}
      annotations: {example.com/owner: shop}
    spec:
      nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: standard}
      expireAfter: 168h0m0s
      terminationGracePeriod: 2h
      requirements:
        - {key: karpenter.k8s.aws/instance-category, operator: In, values: [c, m], minValues: 2}
        - {key: karpenter.k8s.aws/instance-generation, operator: Gte, values: ["5"]}
        - {key: topology.kubernetes.io/zone, operator: In, values: [eu-west-1a, eu-west-1b]}
        - {key: kubernetes.io/arch, operator: In, values: [amd64]}
      taints:
        - {key: example.com/shop, value: "true", effect: NoSchedule}
      startupTaints:
        - {key: example.com/warming, effect: NoExecute}
---
apiVersion: karpenter.k8s.aws/v1
kind: EC2NodeClass
metadata:
  name: standard
spec:
  role: node
  amiSelectorTerms:
    - alias: bottlerocket@v1.44.0
  subnetSelectorTerms:
    - tags: {karpenter.sh/discovery: prod}
  securityGroupSelectorTerms:
    - id: sg-0a1b
    - name: extra
  kubelet:
    maxPods: 58
    systemReserved: {cpu: 100m}
    evictionHard: {memory.available: 5%}
    cpuCFSQuota: false
  blockDeviceMappings:
    - deviceName: /dev/xvdb
      ebs: {volumeSize: 80Gi, volumeType: gp3, iops: 4000, deleteOnTermination: false}
  metadataOptions: {httpPutResponseHopLimit: 2, httpTokens: optional}
  ipPrefixCount: 1
  tags: {team: shop, karpenter.sh/nodepool: web}
  userData: |
    [settings.container-registry.credentials]
    password = "hunter2"
