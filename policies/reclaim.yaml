# Two teams own one GPU each. Either may borrow the other's while it is idle, and is preempted when the owner needs it.
# docs/tutorial.md walks through this with the Jobs in jobs/.
apiVersion: gpuwarden.dev/v1
kind: FairShare
metadata:
  name: lab
spec:
  reclaim: Evict
---
apiVersion: gpuwarden.dev/v1
kind: FairShare
metadata:
  name: blue
spec:
  parent: lab
  match: {namespaces: [blue]}
  quotas:
  - {name: gpu, nominal: 1}
---
apiVersion: gpuwarden.dev/v1
kind: FairShare
metadata:
  name: green
spec:
  parent: lab
  match: {namespaces: [green]}
  quotas:
  - {name: gpu, nominal: 1}
---
# The pods of an Indexed Job start and stop together.
apiVersion: gpuwarden.dev/v1
kind: Placement
metadata:
  name: lab
spec:
  match: {namespaces: [blue, green]}
  groups: Auto
