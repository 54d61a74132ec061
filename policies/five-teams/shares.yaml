# The root says what each quota name means, and how the teams treat each other. It owns nothing itself.
apiVersion: gpuwarden.dev/v1
kind: FairShare
metadata:
  name: company
spec:
  quotas:
  - name: h100
    devices: {nodeSelector: {matchLabels: {pool: h100}}}
    tolerations: [{key: pool, value: h100, effect: NoSchedule}]   # the pool is tainted; the queue adds this to pods
  - name: a100
    devices: {nodeSelector: {matchLabels: {pool: a100}}}
  - {name: cpu, resource: cpu}
  - {name: memory, resource: memory}
  reclaim: Evict                # a team takes back what it has lent,
  preempt: LowerPriority        # and its urgent work stops its own other work,
  minRuntime: 10m               # but nothing that has just started
  usageHalfLife: 168h           # whoever has used less lately borrows first
---
# Each team owns 12 CPUs and 120Gi for each of its GPUs.
apiVersion: gpuwarden.dev/v1
kind: FairShare
metadata:
  name: language
spec:
  parent: company
  match: {namespaces: [language]}
  weight: 2                     # the two research teams borrow twice as much as the others
  quotas:
  - {name: h100, nominal: 72}
  - {name: a100, nominal: 24}
  - {name: cpu, nominal: 1152}
  - {name: memory, nominal: 11520Gi}
---
apiVersion: gpuwarden.dev/v1
kind: FairShare
metadata:
  name: robotics
spec:
  parent: company
  match: {namespaces: [robotics]}
  weight: 2
  quotas:
  - {name: h100, nominal: 72}
  - {name: a100, nominal: 24}
  - {name: cpu, nominal: 1152}
  - {name: memory, nominal: 11520Gi}
---
# Serving is never preempted, and so may not borrow. Half of its H100s are never lent, so it can scale up at once.
apiVersion: gpuwarden.dev/v1
kind: FairShare
metadata:
  name: inference
spec:
  parent: company
  match: {namespaces: [inference]}
  protected: {namespaces: [inference]}
  quotas:
  - {name: h100, nominal: 32, lendingLimit: 16}
  - {name: a100, nominal: 32}
  - {name: cpu, nominal: 768, lendingLimit: 576}
  - {name: memory, nominal: 7680Gi, lendingLimit: 5760Gi}
---
# A pod that names no model gets the first in its share's list that is free: for students, an A100.
apiVersion: gpuwarden.dev/v1
kind: FairShare
metadata:
  name: students
spec:
  parent: company
  match: {namespaces: [students]}
  quotas:
  - {name: a100, nominal: 32}
  - {name: h100, nominal: 8, borrowingLimit: 8}
  - {name: cpu, nominal: 480}
  - {name: memory, nominal: 4800Gi}
---
apiVersion: gpuwarden.dev/v1
kind: FairShare
metadata:
  name: builds
spec:
  parent: company
  match: {namespaces: [builds]}
  queueingStrategy: StrictFIFO  # builds start in the order in which they came
  quotas:
  - {name: a100, nominal: 16}
  - {name: h100, nominal: 8}
  - {name: cpu, nominal: 288, borrowingLimit: 0}
  - {name: memory, nominal: 2880Gi}
