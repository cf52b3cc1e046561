# Generated from templates/crd.yaml by deploy/generate, for kubectl. Helm ignores this folder.
# It takes every object that Clusterman's definition does, and adds the traits kubelet and label:KEY.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: nodemigrations.clusterman.yelp.com
  annotations:
    helm.sh/resource-policy: keep
spec:
  group: clusterman.yelp.com
  scope: Cluster
  names: {kind: NodeMigration, singular: nodemigration, plural: nodemigrations}
  versions:
    - name: v1
      served: true
      storage: true
      additionalPrinterColumns:
        - {name: Pool, type: string, jsonPath: .spec.pool}
        - {name: Trait, type: string, jsonPath: .spec.condition.trait}
        - {name: Operator, type: string, jsonPath: .spec.condition.operator}
        - {name: Target, type: string, jsonPath: .spec.condition.target}
        - {name: Status, type: string, jsonPath: '.metadata.labels.clusterman\.yelp\.com/migration_status'}
        - {name: Attempts, type: string, jsonPath: '.metadata.labels.clusterman\.yelp\.com/attempts'}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          description: >-
            An order to replace the burst nodes of a pool that fail a condition. Its status is the label
            clusterman.yelp.com/migration_status; set that to stop to end it.
          type: object
          required: [spec]
          properties:
            spec:
              type: object
              required: [cluster, pool, condition]
              properties:
                cluster:
                  description: If this and the `cluster` of ebbtide's config are both set and differ, it is skipped.
                  type: string
                pool:
                  description: The name of a pool of ebbtide's config.
                  type: string
                label_selectors:
                  description: Only the nodes that match all of these are replaced. They are in kubectl's syntax.
                  type: array
                  items: {type: string}
                condition:
                  description: What is wanted. The nodes that fail it are replaced.
                  type: object
                  properties:
                    trait:
                      description: kernel, lsbrelease, kubelet, instance_type, uptime or label:KEY.
                      type: string
                      pattern: '^(kernel|lsbrelease|kubelet|instance_type|uptime|label:.+)$'
                    operator:
                      type: string
                      enum: [gt, ge, eq, ne, lt, le, in, notin]
                    target:
                      description: A version, a value or a span. For in and notin, several with commas between them.
                      type: string
