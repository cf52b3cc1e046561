# Any EC2 instance type, with no Auto Scaling group. See docs/providers/ec2.md.
version: 1
providers:
  aws:
    kind: ec2
    region: eu-west-1
    cluster: prod        # subnets and security groups are found by the tag karpenter.sh/discovery=prod
    role: prod-node
    queue_url: https://sqs.eu-west-1.amazonaws.com/123456789012/ebbtide-notices
pools:
  - name: general
    max_nodes: 100
    groups:
      - name: any
        provider: aws
        requirements:
          - karpenter.k8s.aws/instance-category in (c, m, r)
          - karpenter.sh/capacity-type in (spot, on-demand)
