---
highwater_agents:
  hosts:
    head:
