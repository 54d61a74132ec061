# The tests run on a Monday, an hour before the window. This pod would still be on a held node when it opens.
apiVersion: v1
kind: Pod
metadata:
  name: in-the-way
  namespace: language
  annotations: {gpuwarden.dev/expect: "denied: node-held"}
spec:
  nodeName: h100-01
  tolerations: [{key: pool, operator: Exists}]
  containers:
  - {name: main, image: app, resources: {limits: {nvidia.com/gpu: 8}}}
