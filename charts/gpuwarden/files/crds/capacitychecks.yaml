# Written by `make generate`. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: capacitychecks.gpuwarden.dev
  labels:
    app.kubernetes.io/name: gpuwarden
spec:
  group: gpuwarden.dev
  scope: Cluster
  names:
    kind: CapacityCheck
    plural: capacitychecks
    singular: capacitycheck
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
    - name: When-Never
      type: string
      jsonPath: .status.columns.whenNever
    - name: When-Busy
      type: string
      jsonPath: .status.columns.whenBusy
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
        description: Gives the scheduler's answer at apply time.
        properties:
          spec:
            description: Gives the scheduler's answer at apply time.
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
              whenNever:
                description: For what could not be scheduled even if all other workloads left.
                type: string
                enum:
                - Deny
                - Warn
                - Allow
              whenSelectorFails:
                description: For a selector that fails on a published device, which makes the scheduler give up.
                type: string
                enum:
                - Deny
                - Warn
                - Allow
              whenBusy:
                description: For what has to wait for free capacity. Workloads and claim templates are never refused for this.
                type: string
                enum:
                - Deny
                - Warn
                - Allow
              scaledToZero:
                description: Hardware that an autoscaler can add.
                type: array
                items:
                  description: A node that an autoscaler can add.
                  type: object
                  required:
                  - node
                  properties:
                    node:
                      description: A Node as in a snapshot. Without `cpu` or `memory` in its status, it has as much as any
                        pod wants.
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    resourceSlices:
                      description: Its ResourceSlices. Their `nodeName` is ignored.
                      type: array
                      items:
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                  x-kubernetes-preserve-unknown-fields: true
            x-kubernetes-preserve-unknown-fields: true
          status:
            type: object
            x-kubernetes-preserve-unknown-fields: true
