# Written by `make generate`. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: fairshares.gpuwarden.dev
  labels:
    app.kubernetes.io/name: gpuwarden
spec:
  group: gpuwarden.dev
  scope: Cluster
  names:
    kind: FairShare
    plural: fairshares
    singular: fairshare
    categories:
    - gpuwarden
  versions:
  - name: v1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Mode
      type: string
      jsonPath: .spec.mode
    - name: Parent
      type: string
      jsonPath: .spec.parent
    - name: Quota
      type: string
      jsonPath: .status.columns.quota
    - name: Used
      type: string
      jsonPath: .status.columns.used
    - name: Share
      type: string
      jsonPath: .status.share
    - name: Waiting
      type: string
      jsonPath: .status.waiting
    - name: Stop-Policy
      type: string
      jsonPath: .status.columns.stopPolicy
    - name: Ready
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].status
    - name: Matched
      type: string
      jsonPath: .status.conditions[?(@.type=="Matched")].status
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    schema:
      openAPIV3Schema:
        type: object
        description: One node in a tree of quotas that teams may borrow from each other.
        properties:
          spec:
            description: One node in a tree of quotas that teams may borrow from each other.
            type: object
            properties:
              mode:
                description: '`Warn` admits and tells the user. `Audit` admits and only records. Neither changes objects.'
                type: string
                enum:
                - Enforce
                - Warn
                - Audit
                default: Enforce
              match:
                description: 'Which objects the policy is about. Default: all.'
                type: object
                properties:
                  namespaces:
                    description: Namespace names; `*` and `?` are wildcards.
                    type: array
                    items:
                      type: string
                      minLength: 1
                      maxLength: 317
                  namespaceSelector:
                    description: The namespace's labels.
                    type: object
                    properties:
                      matchLabels:
                        type: object
                        additionalProperties:
                          type: string
                      matchExpressions:
                        type: array
                        items:
                          type: object
                          required:
                          - key
                          - operator
                          properties:
                            key:
                              type: string
                              minLength: 1
                              maxLength: 317
                            operator:
                              type: string
                              enum:
                              - In
                              - NotIn
                              - Exists
                              - DoesNotExist
                            values:
                              type: array
                              items:
                                type: string
                          x-kubernetes-preserve-unknown-fields: true
                    x-kubernetes-preserve-unknown-fields: true
                  selector:
                    description: The object's own labels, which tenants control. For a workload, those of its pod template.
                    type: object
                    properties:
                      matchLabels:
                        type: object
                        additionalProperties:
                          type: string
                      matchExpressions:
                        type: array
                        items:
                          type: object
                          required:
                          - key
                          - operator
                          properties:
                            key:
                              type: string
                              minLength: 1
                              maxLength: 317
                            operator:
                              type: string
                              enum:
                              - In
                              - NotIn
                              - Exists
                              - DoesNotExist
                            values:
                              type: array
                              items:
                                type: string
                          x-kubernetes-preserve-unknown-fields: true
                    x-kubernetes-preserve-unknown-fields: true
                  condition:
                    description: CEL over `object` and `request`. For a workload, `object` is the pod that it will create.
                    type: string
                x-kubernetes-preserve-unknown-fields: true
              exclude:
                description: Objects that match any of these are left alone.
                type: array
                items:
                  description: A match that a policy leaves alone.
                  type: object
                  properties:
                    namespaces:
                      description: Namespace names; `*` and `?` are wildcards.
                      type: array
                      items:
                        type: string
                        minLength: 1
                        maxLength: 317
                    namespaceSelector:
                      description: The namespace's labels.
                      type: object
                      properties:
                        matchLabels:
                          type: object
                          additionalProperties:
                            type: string
                        matchExpressions:
                          type: array
                          items:
                            type: object
                            required:
                            - key
                            - operator
                            properties:
                              key:
                                type: string
                                minLength: 1
                                maxLength: 317
                              operator:
                                type: string
                                enum:
                                - In
                                - NotIn
                                - Exists
                                - DoesNotExist
                              values:
                                type: array
                                items:
                                  type: string
                            x-kubernetes-preserve-unknown-fields: true
                      x-kubernetes-preserve-unknown-fields: true
                    selector:
                      description: The object's own labels, which tenants control. For a workload, those of its pod template.
                      type: object
                      properties:
                        matchLabels:
                          type: object
                          additionalProperties:
                            type: string
                        matchExpressions:
                          type: array
                          items:
                            type: object
                            required:
                            - key
                            - operator
                            properties:
                              key:
                                type: string
                                minLength: 1
                                maxLength: 317
                              operator:
                                type: string
                                enum:
                                - In
                                - NotIn
                                - Exists
                                - DoesNotExist
                              values:
                                type: array
                                items:
                                  type: string
                            x-kubernetes-preserve-unknown-fields: true
                      x-kubernetes-preserve-unknown-fields: true
                    condition:
                      description: CEL over `object` and `request`. For a workload, `object` is the pod that it will create.
                      type: string
                    until:
                      description: When the exclusion ends, in RFC 3339.
                      type: string
                  x-kubernetes-preserve-unknown-fields: true
              devices:
                description: Which devices the policy is about.
                type: object
                properties:
                  resources:
                    description: Extended resources such as `gpu.intel.com/i915`; `*` and `?` are wildcards.
                    type: array
                    items:
                      type: string
                      minLength: 1
                      maxLength: 317
                  deviceClasses:
                    description: DeviceClass names, with wildcards. A request through another class counts if it can get only
                      their devices.
                    type: array
                    items:
                      type: string
                      minLength: 1
                      maxLength: 317
                  selector:
                    description: CEL over `device`. Counts any request that could get such a device, through any class.
                    type: string
                  nodeSelector:
                    description: Only devices on such nodes, as of one GPU model. A pod without a node counts if it could
                      land on one.
                    type: object
                    properties:
                      matchLabels:
                        type: object
                        additionalProperties:
                          type: string
                      matchExpressions:
                        type: array
                        items:
                          type: object
                          required:
                          - key
                          - operator
                          properties:
                            key:
                              type: string
                              minLength: 1
                              maxLength: 317
                            operator:
                              type: string
                              enum:
                              - In
                              - NotIn
                              - Exists
                              - DoesNotExist
                            values:
                              type: array
                              items:
                                type: string
                          x-kubernetes-preserve-unknown-fields: true
                    x-kubernetes-preserve-unknown-fields: true
                  weights:
                    description: Cards (GPU equivalents) for each device of a resource or class, in totals and FairShare quotas.
                    type: object
                    additionalProperties:
                      x-kubernetes-preserve-unknown-fields: true
                  fractions:
                    description: '`Auto` counts a MIG, time-sliced, MPS, Intel or HAMi unit as its part of a card, and `Whole`
                      as one card.

                      `weights` wins. Default: `Auto`, but `Whole` if `resources` is given.'
                    type: string
                    enum:
                    - Whole
                    - Auto
                x-kubernetes-preserve-unknown-fields: true
              message:
                description: Added to this policy's refusals and warnings, such as whom to ask.
                type: string
                maxLength: 1000
              parent:
                description: The FairShare above this one. Only those without children match pods.
                type: string
                minLength: 1
                maxLength: 317
              weight:
                description: Siblings borrow in proportion to their weights. At 0, it borrows only what no sibling wants.
                x-kubernetes-preserve-unknown-fields: true
              quotas:
                description: What it owns. Of a name that it leaves out it owns nothing, and may borrow.
                type: array
                maxItems: 32
                items:
                  description: An amount of one sort of device, in cards, or of another resource that pods request.
                  type: object
                  required:
                  - name
                  properties:
                    name:
                      description: Quotas of the same name in one tree lend to each other.
                      type: string
                      minLength: 1
                      maxLength: 317
                    nominal:
                      description: 'What this FairShare owns: cards, or a quantity of its `resource` such as `4Ti`.'
                      x-kubernetes-preserve-unknown-fields: true
                    borrowingLimit:
                      description: 'How far above its quota it may go. Default: as far as others lend.'
                      x-kubernetes-preserve-unknown-fields: true
                    lendingLimit:
                      description: 'How much of its quota others may use. Default: all.'
                      x-kubernetes-preserve-unknown-fields: true
                    devices:
                      description: 'What counts. Default: the policy''s `devices`, or else what this name means elsewhere
                        in the tree.'
                      type: object
                      properties:
                        resources:
                          description: Extended resources such as `gpu.intel.com/i915`; `*` and `?` are wildcards.
                          type: array
                          items:
                            type: string
                            minLength: 1
                            maxLength: 317
                        deviceClasses:
                          description: DeviceClass names, with wildcards. A request through another class counts if it can
                            get only their devices.
                          type: array
                          items:
                            type: string
                            minLength: 1
                            maxLength: 317
                        selector:
                          description: CEL over `device`. Counts any request that could get such a device, through any class.
                          type: string
                        nodeSelector:
                          description: Only devices on such nodes, as of one GPU model. A pod without a node counts if it
                            could land on one.
                          type: object
                          properties:
                            matchLabels:
                              type: object
                              additionalProperties:
                                type: string
                            matchExpressions:
                              type: array
                              items:
                                type: object
                                required:
                                - key
                                - operator
                                properties:
                                  key:
                                    type: string
                                    minLength: 1
                                    maxLength: 317
                                  operator:
                                    type: string
                                    enum:
                                    - In
                                    - NotIn
                                    - Exists
                                    - DoesNotExist
                                  values:
                                    type: array
                                    items:
                                      type: string
                                x-kubernetes-preserve-unknown-fields: true
                          x-kubernetes-preserve-unknown-fields: true
                        weights:
                          description: Cards (GPU equivalents) for each device of a resource or class, in totals and FairShare
                            quotas.
                          type: object
                          additionalProperties:
                            x-kubernetes-preserve-unknown-fields: true
                        fractions:
                          description: '`Auto` counts a MIG, time-sliced, MPS, Intel or HAMi unit as its part of a card, and
                            `Whole` as one card.

                            `weights` wins. Default: `Auto`, but `Whole` if `resources` is given.'
                          type: string
                          enum:
                          - Whole
                          - Auto
                      x-kubernetes-preserve-unknown-fields: true
                    resource:
                      description: Instead of `devices`, a resource such as `cpu` or `memory`. It counts all pods of workloads
                        with devices.
                      type: string
                      minLength: 1
                      maxLength: 317
                    tolerations:
                      description: 'Added to the pods that count against this quota. Default: those of this name further up
                        in the tree.'
                      type: array
                      maxItems: 32
                      items:
                        description: As in a pod's spec.
                        type: object
                        properties:
                          key:
                            type: string
                          operator:
                            type: string
                            enum:
                            - Equal
                            - Exists
                          value:
                            type: string
                          effect:
                            type: string
                            enum:
                            - ''
                            - NoSchedule
                            - PreferNoSchedule
                            - NoExecute
                        x-kubernetes-preserve-unknown-fields: true
                  x-kubernetes-preserve-unknown-fields: true
              reclaim:
                description: 'Whether its waiting pods may preempt those of borrowers. Default: as its parent, and `Never`
                  at a root.'
                type: string
                enum:
                - Never
                - Evict
              preempt:
                description: 'Whether its waiting pods may evict its own of lower priority. Default: as its parent, and `Never`
                  at a root.'
                type: string
                enum:
                - Never
                - LowerPriority
              minRuntime:
                description: 'The queue evicts none of its pods before they have run this long. Default: as its parent.'
                type: string
              protected:
                description: 'Pods that the queue never evicts, and that together never pass the share''s own quota. Default:
                  as its parent.'
                type: object
                properties:
                  namespaces:
                    description: Namespace names; `*` and `?` are wildcards.
                    type: array
                    items:
                      type: string
                      minLength: 1
                      maxLength: 317
                  namespaceSelector:
                    description: The namespace's labels.
                    type: object
                    properties:
                      matchLabels:
                        type: object
                        additionalProperties:
                          type: string
                      matchExpressions:
                        type: array
                        items:
                          type: object
                          required:
                          - key
                          - operator
                          properties:
                            key:
                              type: string
                              minLength: 1
                              maxLength: 317
                            operator:
                              type: string
                              enum:
                              - In
                              - NotIn
                              - Exists
                              - DoesNotExist
                            values:
                              type: array
                              items:
                                type: string
                          x-kubernetes-preserve-unknown-fields: true
                    x-kubernetes-preserve-unknown-fields: true
                  selector:
                    description: The object's own labels, which tenants control. For a workload, those of its pod template.
                    type: object
                    properties:
                      matchLabels:
                        type: object
                        additionalProperties:
                          type: string
                      matchExpressions:
                        type: array
                        items:
                          type: object
                          required:
                          - key
                          - operator
                          properties:
                            key:
                              type: string
                              minLength: 1
                              maxLength: 317
                            operator:
                              type: string
                              enum:
                              - In
                              - NotIn
                              - Exists
                              - DoesNotExist
                            values:
                              type: array
                              items:
                                type: string
                          x-kubernetes-preserve-unknown-fields: true
                    x-kubernetes-preserve-unknown-fields: true
                  condition:
                    description: CEL over `object` and `request`. For a workload, `object` is the pod that it will create.
                    type: string
                x-kubernetes-preserve-unknown-fields: true
              usageHalfLife:
                description: 'Of two that would borrow, the one with less past use for its weight goes first. Default: as
                  its parent.'
                type: string
              whenNoRoom:
                description: '`Auto` asks an autoscaler for nodes, `Release` goes by quota alone. Default: as its parent,
                  or `Auto`.'
                type: string
                enum:
                - Auto
                - Wait
                - Release
              stopPolicy:
                description: '`Hold` starts nothing. `HoldAndDrain` also stops and requeues what runs. Default: as its parent,
                  or `None`.'
                type: string
                enum:
                - None
                - Hold
                - HoldAndDrain
              queueingStrategy:
                description: 'With `StrictFIFO`, no workload overtakes one that must wait. Default: as its parent, or `BestEffortFIFO`.'
                type: string
                enum:
                - BestEffortFIFO
                - StrictFIFO
              priorityClasses:
                description: 'The priority for each value of a workload''s label `kueue.x-k8s.io/priority-class`. Default:
                  as its parent.'
                type: object
                additionalProperties:
                  x-kubernetes-int-or-string: true
              groupTimeout:
                description: 'How long a group may be broken before it is stopped and requeued. Default: as its parent, and
                  `5m` at a root.'
                type: string
              maxGracePeriod:
                description: 'The longest that a preempted pod may take to stop. Default: as its parent, and `15m` at a root.'
                type: string
              kueuePods:
                description: '`Queue` also queues and counts the pods that Kueue admits. Default: as its parent, and `Skip`
                  at a root.'
                type: string
                enum:
                - Skip
                - Queue
            x-kubernetes-preserve-unknown-fields: true
          status:
            type: object
            x-kubernetes-preserve-unknown-fields: true
